// A DialTarget says where and how a parent reaches a child.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

namespace banyan::net {

inline constexpr uint32_t kMaxFlows = 16;
inline constexpr uint32_t kMaxEngines = 64;

// A Rail is a way over TCP from one of the parent's cards to one of the child's.
struct Rail {
  std::string from_ip;  // An empty address leaves the choice to the kernel.
  std::string to_ip;
  uint16_t port = 0;

  auto operator<=>(const Rail&) const = default;
};

// An RdmaRail is the same over RDMA, between ports such as "mlx5_0:1".
struct RdmaRail {
  std::string from;
  std::string to;

  auto operator<=>(const RdmaRail&) const = default;
};

// The first of these that answers is used: `local_name`, `rails`, `spare_rails`, `tcp_rails`,
// `address`. RDMA is set up through the address.
struct DialTarget {
  std::string address;
  // Where both are on one node, the child takes shared memory under this name. Nothing answers
  // there between two containers.
  std::string local_name;
  // The frames spread over this many TCP connections or queue pairs. Each rail gets at least one.
  uint32_t flows = 1;
  std::vector<RdmaRail> rails;
  // Spare rails stay on one rail, where `rails` cross between rails to be near both ends' GPUs.
  std::vector<RdmaRail> spare_rails;
  std::vector<Rail> tcp_rails;
  bool rdma_only = false;
  // This is set where there are no rails, though one of the two ends has a card that works.
  std::string why_tcp;
  // Hops of different eras share no connection, so that a job gets new ones after a fault.
  uint64_t era = 0;
  // This engine of the child's takes the connection. Each engine has a local name of its own, and
  // all share the address.
  uint32_t engine = 0;

  auto operator<=>(const DialTarget&) const = default;
};

}  // namespace banyan::net
