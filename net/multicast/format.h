// What a switch must know of a datagram. docs/forwarding.md specifies it. The BPF program includes
// this file too, so it is C.
#pragma once

// NOLINTBEGIN(performance-enum-size)
enum {
  kMulticastUdpPort = 7401,
  kMulticastGroupPrefix = 0xefba,  // 239.186.0.0/16

  kRouteMagic = 0xba,
  kRouteVersion = 1,
  kRouteStartBytes = 4,  // Magic, version, the number of entries, and the bytes of a bitmap.
  kRouteEntryBytes =
      3,  // A switch's id and the port that the packet must come by; then the bitmap.
  kMaxRouteEntries = 32,
  kMaxBitmapBytes = 32,

  kOwnPort = 0,  // The switch's own processes.
  kMaxPorts = 8 * kMaxBitmapBytes,
};
// NOLINTEND(performance-enum-size)
