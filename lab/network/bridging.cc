#include "lab/network/bridging.h"

#include "absl/strings/str_format.h"
#include "lab/network/forwarding.h"
#include "lab/network/names.h"

namespace banyan::lab {

std::vector<planning::LinkId> BlockLoops(planning::Topology& topology) {
  const std::vector<planning::Link>& links = topology.links();
  std::vector<bool> reached(topology.nodes().size());
  std::vector<bool> in_tree(links.size());
  for (planning::NodeId root = 0; root < reached.size(); ++root) {
    if (reached[root] || !topology.IsSwitch(root)) continue;
    reached[root] = true;
    std::vector<planning::NodeId> queue = {root};
    for (size_t next = 0; next < queue.size(); ++next) {
      const planning::NodeId node = queue[next];
      for (planning::LinkId id = 0; id < links.size(); ++id) {
        const planning::NodeId far = OtherEnd(links[id], node);
        if ((links[id].a != node && links[id].b != node) || reached[far] ||
            links[id].state != planning::LinkState::kUp)
          continue;
        reached[far] = in_tree[id] = true;
        if (topology.IsSwitch(far)) queue.push_back(far);
      }
    }
  }
  std::vector<planning::LinkId> blocked;
  for (planning::LinkId id = 0; id < links.size(); ++id) {
    if (in_tree[id] || links[id].state == planning::LinkState::kDown) continue;
    topology.SetLinkState(id, planning::LinkState::kDown);
    blocked.push_back(id);
  }
  return blocked;
}

// All namespaces share one ARP table of 1,024 entries, in which permanent ones do not count. A
// bridge takes a frame for its own if any of its ports has that address, so none has a node's.
std::string BridgeScript(const planning::Topology& topology, planning::NodeId node) {
  std::string script = absl::StrFormat(
      "link add name %1$s address %2$s type bridge mcast_snooping 0\n"
      "address add %3$s/16 dev %1$s noprefixroute\n"
      "link set %1$s up\n"
      "route add %4$s dev %1$s src %3$s congctl cubic\n",
      kDataInterface, HardwareAddress(node), DataAddress(node), kDataNetwork);
  for (planning::LinkId id = 0; id < topology.links().size(); ++id) {
    const planning::Link& link = topology.links()[id];
    if ((link.a == node || link.b == node) && link.state == planning::LinkState::kUp)
      absl::StrAppendFormat(&script, "link set %s master %s\n", LinkInterface(id), kDataInterface);
  }
  for (planning::NodeId other = 0; other < topology.nodes().size(); ++other) {
    if (other == node) continue;
    absl::StrAppendFormat(&script, "neighbour add %s lladdr %s dev %s nud permanent\n",
                          DataAddress(other), HardwareAddress(other), kDataInterface);
  }
  return script;
}

}  // namespace banyan::lab
