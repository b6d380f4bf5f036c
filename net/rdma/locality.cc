#include "net/rdma/locality.h"

#include <hwloc.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

namespace banyan::net {
namespace {

using HostTree = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

// Returns null where the host cannot be read.
HostTree ReadHostTree() {
  hwloc_topology_t made = nullptr;
  if (hwloc_topology_init(&made) != 0) return {nullptr, hwloc_topology_destroy};
  HostTree tree(made, hwloc_topology_destroy);
  // The x86 component moves the calling thread to every processor in turn.
  hwloc_topology_set_components(made, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  hwloc_topology_set_flags(made, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_cache_types_filter(made, HWLOC_TYPE_FILTER_KEEP_NONE);
  for (const hwloc_obj_type_t type : {HWLOC_OBJ_BRIDGE, HWLOC_OBJ_PCI_DEVICE})
    hwloc_topology_set_type_filter(made, type, HWLOC_TYPE_FILTER_KEEP_ALL);
  if (hwloc_topology_load(made) != 0) tree.reset();
  return tree;
}

bool IsBelow(hwloc_obj_t object, hwloc_obj_t above) {
  while (object != nullptr && object != above) object = object->parent;
  return object != nullptr;
}

}  // namespace

Locality Locality::Of(const std::string& gpu, const std::vector<RdmaPort>& ports) {
  const HostTree tree = ReadHostTree();
  hwloc_obj_t device = tree ? hwloc_get_pcidev_by_busidstring(tree.get(), gpu.c_str()) : nullptr;
  if (device == nullptr) return {};
  hwloc_obj_t socket = device;
  while (socket != nullptr && socket->type != HWLOC_OBJ_PACKAGE) socket = socket->parent;
  Locality near;
  for (hwloc_obj_t above = device; above != nullptr && near.ports.empty(); above = above->parent) {
    for (const RdmaPort& port : ports) {
      if (IsBelow(hwloc_get_pcidev_by_busidstring(tree.get(), port.pci_address.c_str()), above))
        near.ports.push_back(port.name());
    }
    near.across_sockets = !near.ports.empty() && socket != nullptr && !IsBelow(above, socket);
  }
  if (near.ports.size() == ports.size()) near.ports.clear();
  const hwloc_obj* const place = hwloc_get_non_io_ancestor_obj(tree.get(), device);
  if (hwloc_bitmap_isequal(place->cpuset, hwloc_get_root_obj(tree.get())->cpuset) != 0) return near;
  near.numa_node = hwloc_bitmap_first(place->nodeset);
  for (int cpu = hwloc_bitmap_first(place->cpuset); cpu >= 0;
       cpu = hwloc_bitmap_next(place->cpuset, cpu))
    near.processors.push_back(cpu);
  return near;
}

void Locality::Merge(const Locality& other) {
  across_sockets |= other.across_sockets;
  if (other.ports.empty()) ports.clear();
  for (const std::string& port : other.ports) {
    if (!ports.empty() && std::ranges::count(ports, port) == 0) ports.push_back(port);
  }
  if (numa_node == other.numa_node) return;
  numa_node.reset();
  processors.clear();
}

void Locality::BindThread() const {
  // The first thread's mask stands for the process's, since this thread's may have been narrowed.
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0) return;
  cpu_set_t wanted{};
  for (const int cpu : processors) {
    if (cpu < CPU_SETSIZE && CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &wanted);
  }
  // A launcher that has put the process elsewhere has had its reasons.
  const bool fits = CPU_COUNT(&wanted) > 0;
  sched_setaffinity(0, sizeof wanted, fits ? &wanted : &allowed);
  constexpr int kMaxNodes = 1024;
  std::array<uint64_t, kMaxNodes / 64> nodes{};
  if (const int node = numa_node.value_or(-1); fits && node >= 0 && node < kMaxNodes) {
    nodes[node / 64] = uint64_t{1} << node % 64;
    // A seccomp profile may forbid it, and then pages still come from where they are first touched.
    syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), kMaxNodes + 1);
  }
}

}  // namespace banyan::net
