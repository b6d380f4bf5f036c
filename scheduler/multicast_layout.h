// Chooses the hops of a tree whose chunks go down as datagrams, and divides them into multicasts
// that each fit one header.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "net/wire/tree_part.h"

namespace banyan::scheduler {

struct MulticastVertex {
  struct Switch {
    uint16_t id = 0;
    size_t ports = 0;
  };

  size_t parent = 0;       // The parent is an earlier vertex. The first vertex has none.
  size_t child = 0;        // The vertex has this place among its parent's children.
  bool reachable = false;  // Datagrams could take the hop from the parent,
  std::string parent_ip;   // which has this address on it.
  std::optional<Switch> replicates;
};

// Fills in `multicasts` and the children's `multicast`. A multicast runs from its sender through
// switches, as far as it can. Where its header is full, the relay of the last switch receives it,
// and starts others.
void LayOutMulticasts(std::span<const MulticastVertex> vertices, std::span<net::TreePart> parts);

}  // namespace banyan::scheduler
