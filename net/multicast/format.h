// What a switch must know of a datagram. docs/forwarding.md specifies it. The BPF program includes
// this file too, so it is C.
#pragma once

// NOLINTBEGIN(performance-enum-size)
enum {
  kMulticastUdpPort = 7401,
  kMulticastGroupPrefix = 0xefba,  // 239.186.0.0/16

  kRouteMagic = 0xba,
  kRouteVersion = 1,
  kRouteStartBytes = 4,  // The start has the magic, version, entry count and bitmap size.
  kRouteEntryBytes = 3,  // An entry has a switch's id and its ingress port. The bitmap follows.
  kMaxRouteEntries = 32,
  kMaxBitmapBytes = 32,

  kOwnPort = 0,  // This port leads to the switch's own processes.
  kMaxPorts = 8 * kMaxBitmapBytes,
};
// NOLINTEND(performance-enum-size)
