#include "planning/planner/refusal.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace banyan::planning {
namespace {

constexpr size_t kLinksNamed = 4;

std::string FirstFew(std::vector<std::string> names) {
  const size_t count = names.size();
  if (count <= kLinksNamed) return absl::StrJoin(names, ", ");
  names.resize(kLinksNamed);
  return absl::StrCat(absl::StrJoin(names, ", "), " and ", count - kLinksNamed, " more");
}

// Marks the nodes that `start` has a path to over links that are up.
std::vector<bool> Component(const Network& network, NodeId start) {
  std::vector<bool> inside(network.topology().nodes().size());
  std::vector<NodeId> stack = {start};
  inside[start] = true;
  while (!stack.empty()) {
    const NodeId node = stack.back();
    stack.pop_back();
    for (const Arc& arc : network.Arcs(node)) {
      if (!inside[arc.to]) stack.push_back(arc.to);
      inside[arc.to] = true;
    }
  }
  return inside;
}

// Describes the links that leave a component, none of which is up.
std::vector<std::string> ClosedLinks(const Topology& topology, const std::vector<bool>& inside) {
  std::vector<std::string> closed;
  for (const Link& link : topology.links()) {
    if (inside[link.a] == inside[link.b]) continue;
    closed.push_back(absl::StrCat("the link ", topology.name(link.a), " - ", topology.name(link.b),
                                  " is ", LinkStateName(link.state)));
  }
  return closed;
}

}  // namespace

absl::Status Unreachable(const Network& network, NodeId source, NodeId receiver) {
  const Topology& topology = network.topology();
  const std::vector<bool> near_source = Component(network, source);
  std::string cause = "every path passes through another host, and only switches route";
  if (!near_source[receiver]) {
    const std::vector<bool> near_receiver = Component(network, receiver);
    const bool source_cut_off =
        std::ranges::count(near_source, true) < std::ranges::count(near_receiver, true);
    const std::vector<std::string> closed =
        ClosedLinks(topology, source_cut_off ? near_source : near_receiver);
    cause = closed.empty() ? "no links join them" : FirstFew(closed);
  }
  return absl::FailedPreconditionError(absl::StrCat(
      topology.name(receiver), " cannot be reached from ", topology.name(source), ": ", cause));
}

absl::Status CutTooThin(const Network& network, const Cut& cut, Rate wanted) {
  std::vector<std::string> names;
  names.reserve(cut.links.size());
  for (const ResourceId link : cut.links) {
    const auto [from, to] = network.Ends(link);
    names.push_back(absl::StrCat(from, " -> ", to));
  }
  const bool one = names.size() == 1;
  const std::string links = absl::StrCat(one ? "the link " : "the links ", FirstFew(names));
  const std::string& receiver = network.topology().name(cut.receiver);
  if (cut.rate <= Rate()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("nothing can reach ", receiver, ": ", links, one ? " is" : " are", " full"));
  }
  return absl::ResourceExhaustedError(absl::StrCat(FormatRate(wanted), " cannot reach ", receiver,
                                                   ": ", links, one ? " is" : " are", " full at ",
                                                   FormatRate(cut.rate)));
}

absl::Status BottleneckFull(const Network& network, const Headroom& headroom, Rate wanted) {
  const std::string bottleneck = network.Describe(headroom.bottleneck.value_or(0));
  if (headroom.rate <= Rate()) return absl::ResourceExhaustedError(bottleneck + " is full");
  return absl::ResourceExhaustedError(absl::StrCat(FormatRate(wanted), " does not fit: at ",
                                                   FormatRate(headroom.rate), ", ", bottleneck,
                                                   " is full"));
}

}  // namespace banyan::planning
