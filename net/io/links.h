// This network namespace's interfaces and routes, as the kernel has them now.
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "net/io/address.h"

namespace banyan::net {

struct NetworkLink {
  int index = 0;
  std::string name;
  uint32_t mtu = 0;
  std::array<uint8_t, 6> mac{};
  bool loopback = false;
  bool ethernet = false;
  bool enslaved = false;  // The link belongs to a bond or a bridge, which takes its packets.
};

absl::StatusOr<in_addr> ParseIpv4(const std::string& ip);

// Lists all links, including those that are down or have no address.
absl::StatusOr<std::vector<NetworkLink>> NetworkLinks();
// Returns the link by which packets to an IPv4 address would leave.
absl::StatusOr<NetworkLink> LinkToward(const std::string& ip);

// Returns the networks that some routing table sends through an interface, such as "10.1.0.0/16",
// in the family of its address.
std::vector<std::string> RoutesThrough(const Interface& interface);

}  // namespace banyan::net
