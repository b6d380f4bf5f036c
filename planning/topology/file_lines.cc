#include "planning/topology/file_lines.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "planning/topology/hostlist.h"
#include "planning/topology/tiers.h"

namespace banyan::planning {
namespace {

std::string FurtherKeys(const Link& link) {
  std::string keys;
  if (link.bookable < link.rate)
    absl::StrAppendFormat(&keys, ", bookable: %.15g", link.bookable / link.rate);
  if (link.state != LinkState::kUp) absl::StrAppend(&keys, ", state: ", LinkStateName(link.state));
  return keys;
}

std::string ListOf(const std::vector<std::string>& names) {
  return names.empty() ? "[]" : YamlList({CompressHostlist(names)});
}

}  // namespace

std::string LinkLines(const Topology& topology) {
  std::vector<size_t> levels(topology.nodes().size());
  const std::vector<std::vector<NodeId>> rows = Rows(topology, NeighboursIn(topology));
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const NodeId node : rows[row]) levels[node] = row;
  }
  using Kind = std::pair<Rate, std::string>;
  std::map<std::pair<NodeId, Kind>, std::vector<NodeId>> above;
  for (const Link& link : topology.links()) {
    const bool rising = std::pair(levels[link.a], link.a) < std::pair(levels[link.b], link.b);
    above[{rising ? link.a : link.b, {link.rate, FurtherKeys(link)}}].push_back(rising ? link.b
                                                                                       : link.a);
  }
  std::map<std::tuple<size_t, std::vector<NodeId>, Kind>, std::vector<NodeId>> below;
  for (auto& [key, uppers] : above) {
    std::ranges::sort(uppers);
    below[{levels[key.first], std::move(uppers), key.second}].push_back(key.first);
  }
  const auto hostlist = [&](const std::vector<NodeId>& nodes) {
    return SortedHostlist(topology.Names(nodes));
  };
  std::string text;
  for (const auto& [key, lowers] : below) {
    const auto& [level, uppers, kind] = key;
    text += LinkLine(hostlist(lowers), hostlist(uppers), kind.first, kind.second);
  }
  return text;
}

std::string TopologyText(const Topology& topology) {
  std::map<std::optional<Rate>, std::vector<std::string>> by_cap;
  for (const Node& node : topology.nodes()) {
    if (node.expects_relay) by_cap[node.relay_cap].push_back(node.name);
  }
  std::string relays = by_cap.empty() ? " []" : "";
  for (const auto& [cap, names] : by_cap) {
    absl::StrAppend(&relays, "\n  - {nodes: ", ListOf(names),
                    cap ? ", throughput: " + RateText(*cap) : "", "}");
  }
  return absl::StrCat("switches: ", ListOf(topology.SwitchNames()),
                      "\nhosts: ", ListOf(topology.HostNames()), "\nrelays:", relays,
                      "\nlinks:", topology.links().empty() ? " []\n" : "\n", LinkLines(topology));
}

}  // namespace banyan::planning
