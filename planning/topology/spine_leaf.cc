#include "planning/topology/spine_leaf.h"

#include <vector>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "planning/topology/file_lines.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/topology.h"

namespace banyan::planning {
namespace {

std::string Run(std::string_view stem, int64_t first, int64_t count, int width = 1) {
  if (count == 1) return absl::StrFormat("%s%0*d", stem, width, first);
  return absl::StrFormat("%s[%0*d-%0*d]", stem, width, first, width, first + count - 1);
}

absl::Status CheckSize(const SpineLeaf& shape) {
  if (shape.spines < 1 || shape.leaves < 1 || shape.hosts_per_leaf < 1 || shape.spare_hosts < 0) {
    return Invalid("a fabric needs at least 1 spine, 1 leaf, 1 host a leaf and 0 spare hosts");
  }
  const auto spines = static_cast<double>(shape.spines);
  const auto leaves = static_cast<double>(shape.leaves);
  const double hosts =
      leaves * static_cast<double>(shape.hosts_per_leaf) + static_cast<double>(shape.spare_hosts);
  if (spines + leaves + hosts > kMaxNodes || spines * leaves + hosts > kMaxLinks) {
    return Invalid("the fabric would pass the limit of ", kMaxNodes, " nodes or ", kMaxLinks,
                   " links");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> SpineLeafFile(const SpineLeaf& shape) {
  BANYAN_RETURN_IF_ERROR(CheckSize(shape));
  const int64_t workers = shape.leaves * shape.hosts_per_leaf;
  const int width = static_cast<int>(absl::StrCat(workers - 1).size());
  const std::string spines = Run("spine", 0, shape.spines);
  const std::string leaves = Run("leaf", 0, shape.leaves);
  std::vector<std::string> hosts = {Run("gpu", 0, workers, width)};
  if (shape.spare_hosts > 0) hosts.push_back(Run("ps", 0, shape.spare_hosts));
  std::vector<std::string> relays;
  if (shape.spine_relays) relays.push_back(spines);
  if (shape.leaf_relays) relays.push_back(leaves);

  std::string file = absl::StrFormat("switches: %s\nhosts: %s\nrelays: %s\nlinks:\n",
                                     YamlList({spines, leaves}), YamlList(hosts), YamlList(relays));
  file += LinkLine(leaves, spines, shape.spine_rate);
  for (int64_t leaf = 0; leaf < shape.leaves; ++leaf) {
    std::string rack = Run("gpu", leaf * shape.hosts_per_leaf, shape.hosts_per_leaf, width);
    for (int64_t spare = leaf; spare < shape.spare_hosts; spare += shape.leaves) {
      absl::StrAppend(&rack, ",ps", spare);
    }
    file += LinkLine(rack, Run("leaf", leaf, 1), shape.host_rate);
  }
  return file;
}

}  // namespace banyan::planning
