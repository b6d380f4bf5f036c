// A MulticastRoute is a multicast's tree as its switches see it, and gives its datagrams' headers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "net/multicast/format.h"
#include "net/wire/index_set.h"

namespace banyan::net {

// The scheduler splits a tree whose route would be longer. This is 9% of a packet of 1,500 bytes.
inline constexpr size_t kRouteBudget = 128;

constexpr size_t RouteBytes(size_t switches, size_t ports) {
  return kRouteStartBytes + switches * (kRouteEntryBytes + (ports + 7) / 8);
}

struct MulticastRoute {
  struct Branch {
    uint32_t port = 0;
    IndexSet receivers;
  };
  struct Switch {
    uint16_t id = 0;
    uint32_t in_port = 0;
    std::vector<Branch> branches;
  };

  void Merge(const MulticastRoute& other);
  // Returns a header that leads to these receivers alone. It is never longer than that for all.
  std::string HeaderFor(const IndexSet& wanted) const;

  std::string Encode() const;
  static absl::StatusOr<MulticastRoute> Decode(std::string_view bytes);

  std::vector<Switch> switches;
  IndexSet receivers;
  uint32_t mtu = UINT16_MAX;
  uint64_t room = UINT64_MAX;
};

// Returns the route at a datagram's start. It is empty where there is none.
std::string_view RouteOf(std::string_view datagram);

// A MulticastPiece follows the route. A multicast is a byte stream, and each datagram has a piece.
struct MulticastPiece {
  static constexpr size_t kHeaderBytes = 12;

  static void AppendHeader(std::string& out, uint32_t multicast, uint64_t offset);
  static std::optional<MulticastPiece> Read(std::string_view datagram);

  uint32_t multicast = 0;
  uint64_t offset = 0;
  std::string_view bytes;
};

}  // namespace banyan::net
