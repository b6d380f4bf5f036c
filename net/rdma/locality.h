// A Locality is what is near a GPU in its host: the cards that the fewest PCIe bridges part from
// it, and the processors and memory of its NUMA node. A card reads a GPU at full rate only through
// a PCIe switch that the two share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/rdma/ports.h"

namespace banyan::net {

struct Locality {
  // A GPU is named by its PCI address, such as "0000:1b:00.0". What cannot be found is left empty.
  static Locality Of(const std::string& gpu, const std::vector<RdmaPort>& ports);
  // Makes this the locality of a process that has the GPUs of both.
  void Merge(const Locality& other);

  // Keeps the calling thread on these processors, as far as it may use them, and has its new memory
  // come from the node while that has room.
  void BindThread() const;

  std::vector<std::string> ports;  // The list is empty where all ports are equally near.
  // All cards are under other processor sockets, and would read the GPU more slowly than a copy
  // does.
  bool across_sockets = false;
  // The next two fields are empty on a host with one node.
  std::optional<int> numa_node;
  std::vector<int> processors;
};

}  // namespace banyan::net
