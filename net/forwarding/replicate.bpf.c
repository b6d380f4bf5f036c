// The forwarding plane: a tc program on the ingress of every port, which copies a multicast's datagram
// to the ports that its header names. docs/forwarding.md has the rules, in the same order.
//
// With segmentation offload one packet here holds many datagrams, and each has the same route. So
// the route is never rewritten.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>

#include "net/multicast/format.h"
#include "net/forwarding/maps.h"

// libbpf reads a map's definition from the types of its members.
#define MAP(name, map_type, Key, Value, entries, flags) \
  struct {                                              \
    int (*type)[map_type];                              \
    Key* key;                                           \
    Value* value;                                       \
    int (*max_entries)[entries];                        \
    int (*map_flags)[flags];                            \
  } name __attribute__((section(".maps"), used))

MAP(own_id, BPF_MAP_TYPE_ARRAY, __u32, __u32, 1, 0);
MAP(ports, BPF_MAP_TYPE_ARRAY, __u32, struct PlanePort, kMaxPorts, 0);
MAP(admitted, BPF_MAP_TYPE_HASH, struct PlaneAdmission, __u32, kMaxAdmissions, BPF_F_NO_PREALLOC);
MAP(packets, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, __u64, kPlaneOutcomes, 0);

static void* (*const Lookup)(void* map, const void* key) = (void*)BPF_FUNC_map_lookup_elem;
static long (*const Load)(const struct __sk_buff*, __u32 offset, void* to,
                          __u32 size) = (void*)BPF_FUNC_skb_load_bytes;
static long (*const Store)(struct __sk_buff*, __u32 offset, const void* from, __u32 size,
                           __u64 flags) = (void*)BPF_FUNC_skb_store_bytes;
static long (*const MendChecksum)(struct __sk_buff*, __u32 offset, __u64 from, __u64 to,
                                  __u64 size) = (void*)BPF_FUNC_l3_csum_replace;
static long (*const SendCopy)(struct __sk_buff*, __u32 interface,
                              __u64 flags) = (void*)BPF_FUNC_clone_redirect;

#define INLINE static inline __attribute__((always_inline))
#define BIG16(value) __builtin_bswap16(value)

struct Headers {
  struct iphdr ip;
  struct udphdr udp;
};

enum { kRouteAt = ETH_HLEN + sizeof(struct Headers), kFragmentOffset = 0x1fff };

INLINE int Count(__u32 outcome, int action) {
  __u64* count = Lookup(&packets, &outcome);
  if (count) ++*count;
  return action;
}

INLINE int Drop(__u32 outcome) { return Count(outcome, TC_ACT_SHOT); }

// A tagged frame comes by again, on its VLAN's own interface.
INLINE int IsMulticast(struct __sk_buff* packet, struct Headers* headers) {
  return packet->protocol == BIG16(ETH_P_IP) && !packet->vlan_present &&
         Load(packet, ETH_HLEN, headers, sizeof *headers) == 0 && headers->ip.ihl == 5 &&
         headers->ip.protocol == IPPROTO_UDP && (BIG16(headers->ip.frag_off) & kFragmentOffset) == 0 &&
         __builtin_bswap32(headers->ip.daddr) >> 16 == kMulticastGroupPrefix &&
         headers->udp.dest == BIG16(kMulticastUdpPort);
}

// These two are not inlined, so that the verifier checks each once, and not for every pass of a loop.
__attribute__((noinline)) int LacksPorts(__u32 first, __u32 bits) {
  int lacks = 0;
  for (__u32 bit = 0; bit < 8; ++bit) {
    const __u32 number = first + bit;
    if (!(bits >> bit & 1)) continue;
    const struct PlanePort* port = Lookup(&ports, &number);
    lacks |= !port || !port->interface;
  }
  return lacks;
}

__attribute__((noinline)) int CopyToPorts(struct __sk_buff* packet, __u32 first, __u32 bits) {
  for (__u32 bit = 0; bit < 8; ++bit) {
    const __u32 number = first + bit;
    if (!(bits >> bit & 1) || number == kOwnPort) continue;
    const struct PlanePort* port = Lookup(&ports, &number);
    if (port && Store(packet, ETH_ALEN, port->mac, ETH_ALEN, 0) == 0)
      SendCopy(packet, port->interface, 0);
  }
  return 0;
}

// Makes it what a router would send on, but for the source's hardware address.
INLINE int Rewrite(struct __sk_buff* packet, const struct iphdr* ip) {
  const __u8* group = (const __u8*)&ip->daddr;
  const __u8 mac[ETH_ALEN] = {0x01, 0x00, 0x5e, group[1] & 0x7f, group[2], group[3]};
  const __u8 ttl = ip->ttl - 1;
  return Store(packet, 0, mac, sizeof mac, 0) == 0 &&
         Store(packet, ETH_HLEN + __builtin_offsetof(struct iphdr, ttl), &ttl, 1, 0) == 0 &&
         MendChecksum(packet, ETH_HLEN + __builtin_offsetof(struct iphdr, check), ip->ttl, ttl, 2) == 0;
}

__attribute__((section("tc"), used)) int banyan(struct __sk_buff* packet) {
  struct Headers headers;
  if (!IsMulticast(packet, &headers)) return TC_ACT_UNSPEC;

  const struct PlaneAdmission admission = {packet->ifindex, headers.ip.saddr};
  const __u32* admitted_port = Lookup(&admitted, &admission);
  if (!admitted_port) return Drop(kNotAdmitted);
  const __u32 in_port = *admitted_port;

  __u8 start[kRouteStartBytes];
  if (Load(packet, kRouteAt, start, sizeof start) != 0) return Drop(kMalformed);
  const __u32 entries = start[2];
  const __u32 width = start[3];
  const __u32 route_bytes = kRouteStartBytes + entries * (kRouteEntryBytes + width);
  if (start[0] != kRouteMagic || start[1] != kRouteVersion || entries > kMaxRouteEntries ||
      width == 0 || width > kMaxBitmapBytes || kRouteAt + route_bytes > packet->len ||
      sizeof headers.udp + route_bytes > BIG16(headers.udp.len)) {
    return Drop(kMalformed);
  }

  const __u32 zero = 0;
  const __u32* id = Lookup(&own_id, &zero);
  __u32 bitmap_at = 0;
  for (__u32 index = 0; id && index < kMaxRouteEntries && index < entries; ++index) {
    const __u32 at = kRouteAt + kRouteStartBytes + index * (kRouteEntryBytes + width);
    __u8 entry[kRouteEntryBytes];
    if (Load(packet, at, entry, sizeof entry) != 0) break;
    if (((__u32)entry[0] << 8 | entry[1]) != *id) continue;
    if (entry[2] == in_port) bitmap_at = at + kRouteEntryBytes;
    break;
  }
  if (bitmap_at == 0) return Drop(kOffRoute);

  __u8 bits = 0;
  if (in_port / 8 < width && Load(packet, bitmap_at + in_port / 8, &bits, 1) == 0 &&
      bits >> in_port % 8 & 1) {
    return Drop(kOffRoute);
  }
  for (__u32 index = 0; index < kMaxBitmapBytes && index < width; ++index) {
    if (Load(packet, bitmap_at + index, &bits, 1) != 0 || LacksPorts(8 * index, bits))
      return Drop(kAbsentPort);
  }
  if (headers.ip.ttl <= 1) return Drop(kExpired);

  if (!Rewrite(packet, &headers.ip)) return Drop(kMalformed);
  for (__u32 index = 0; index < kMaxBitmapBytes && index < width; ++index) {
    if (Load(packet, bitmap_at + index, &bits, 1) == 0) CopyToPorts(packet, 8 * index, bits);
  }
  const int for_here = Load(packet, bitmap_at, &bits, 1) == 0 && bits & 1 << kOwnPort;
  // A stolen packet, unlike one that is shot, does not show as a drop.
  return Count(kReplicated, for_here ? TC_ACT_OK : TC_ACT_STOLEN);
}
