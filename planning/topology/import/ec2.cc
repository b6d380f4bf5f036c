// Reads `aws ec2 describe-instance-topology`, where each instance lists the network nodes above it.
#include <ranges>
#include <set>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "planning/topology/import/inventory.h"

namespace banyan::planning {

absl::Status AddEc2Instances(const Inventory& inventory, TopologyDraft& draft) {
  std::set<std::pair<NodeId, NodeId>> joined;
  for (const auto& [id, above] : inventory.instances) {
    if (id.empty() || above.empty()) {
      return Invalid(
          "expected 'InstanceId' and 'NetworkNodes' in each of 'Instances', as `aws ec2 ",
          "describe-instance-topology` prints them", id.empty() ? "" : ": see ",
          id.empty() ? "" : Quoted(id));
    }
    NodeId lower = draft.Host(id);
    for (const auto& name : std::views::reverse(above)) {
      const NodeId upper = draft.Switch(name);
      if (joined.emplace(lower, upper).second) BANYAN_RETURN_IF_ERROR(draft.Join(lower, upper));
      lower = upper;
    }
  }
  draft.Note(
      "read EC2's instance topology. Hosts are named by instance id, so where that is not the "
      "host's name, set BANYAN_NODE to it");
  if (inventory.more_pages)
    draft.Note("the file has a NextToken, so it is one page of a longer list: hosts are missing");
  return absl::OkStatus();
}

}  // namespace banyan::planning
