// Where and how a parent reaches a child.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace banyan {

inline constexpr uint32_t kMaxFlows = 16;

struct DialTarget {
  std::string address;
  // Set where both are on one node: the name under which the child takes shared memory. If nothing
  // answers there, as between two containers, the address is dialed.
  std::string local_name;
  // How many TCP connections to spread the frames over.
  uint32_t flows = 1;

  auto operator<=>(const DialTarget&) const = default;
};

}  // namespace banyan
