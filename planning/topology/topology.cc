#include "planning/topology/topology.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "base/collect.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/hostlist.h"

namespace banyan::planning {
namespace {

// Returns whether `full` is `name`, or `name` with a domain.
bool Qualifies(std::string_view full, std::string_view name) {
  return absl::StartsWithIgnoreCase(full, name) &&
         (full.size() == name.size() || full[name.size()] == '.');
}

}  // namespace

std::string_view LinkStateName(LinkState state) {
  return state == LinkState::kUp ? "up" : state == LinkState::kDown ? "down" : "drained";
}

absl::StatusOr<LinkState> ParseLinkState(std::string_view text) {
  for (const LinkState state : {LinkState::kUp, LinkState::kDown, LinkState::kDrained}) {
    if (absl::EqualsIgnoreCase(text, LinkStateName(state))) return state;
  }
  return Invalid("the link state ", Quoted(text), " is none of up, down and drained");
}

absl::StatusOr<NodeId> Topology::AddNode(std::string name, NodeKind kind) {
  if (nodes_.size() == kMaxNodes) {
    return Invalid("the topology has more than the limit of ", kMaxNodes, " nodes");
  }
  const auto [entry, added] = by_name_.try_emplace(name, nodes_.size());
  if (!added) {
    return Invalid(Quoted(name), " is already declared as a ",
                   IsSwitch(entry->second) ? "switch" : "host");
  }
  nodes_.push_back({.name = std::move(name), .kind = kind});
  return entry->second;
}

absl::Status Topology::ExpectRelay(NodeId node, std::optional<Rate> cap) {
  if (nodes_[node].expects_relay) return Invalid(Quoted(name(node)), " is already a relay");
  nodes_[node].expects_relay = true;
  nodes_[node].relay_cap = cap;
  relays_.push_back(node);
  return absl::OkStatus();
}

absl::Status Topology::AddLink(Link link) {
  if (link.a == link.b) return Invalid("a link joins ", Quoted(name(link.a)), " to itself");
  const auto [entry, added] = by_ends_.try_emplace(std::minmax(link.a, link.b), links_.size());
  if (added) {
    links_.push_back(link);
    return absl::OkStatus();
  }
  Link& bundle = links_[entry->second];
  if ((bundle.state == LinkState::kUp) == (link.state == LinkState::kUp)) {
    bundle.rate += link.rate;
    bundle.bookable += link.bookable;
  } else if (link.state == LinkState::kUp) {
    bundle = link;
  }
  return absl::OkStatus();
}

std::optional<NodeId> Topology::FindNode(std::string_view name) const {
  const auto entry = by_name_.find(name);
  return entry == by_name_.end() ? std::nullopt : std::optional(entry->second);
}

std::optional<LinkId> Topology::FindLink(NodeId a, NodeId b) const {
  const auto entry = by_ends_.find(std::pair(std::min(a, b), std::max(a, b)));
  return entry == by_ends_.end() ? std::nullopt : std::optional(entry->second);
}

absl::StatusOr<NodeId> Topology::Resolve(std::string_view name) const {
  if (const std::optional<NodeId> exact = FindNode(name)) return *exact;
  std::optional<NodeId> match;
  for (NodeId node = 0; node < nodes_.size(); ++node) {
    if (!Qualifies(name, nodes_[node].name) && !Qualifies(nodes_[node].name, name)) continue;
    if (match) {
      return Invalid("the node ", Quoted(name), " could be ", Quoted(nodes_[*match].name), " or ",
                     Quoted(nodes_[node].name), "; give its name as the topology has it");
    }
    match = node;
  }
  if (!match) {
    return Invalid("the node ", Quoted(name), " is not in the topology, whose hosts are ",
                   Quoted(CompressHostlist(HostNames())));
  }
  return *match;
}

absl::StatusOr<NodeId> Topology::ResolveHost(std::string_view name) const {
  BANYAN_ASSIGN_OR_RETURN(const NodeId node, Resolve(name));
  if (IsSwitch(node)) {
    return Invalid("the node ", Quoted(name), " is a switch; workers and shards run on hosts");
  }
  return node;
}

absl::StatusOr<std::vector<NodeId>> Topology::ResolveHosts(std::string_view hostlist) const {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandHostlist(hostlist));
  std::vector<NodeId> hosts;
  for (const std::string& name : names) {
    BANYAN_ASSIGN_OR_RETURN(hosts.emplace_back(), ResolveHost(name));
  }
  return hosts;
}

std::vector<std::string> Topology::Names(const std::vector<NodeId>& nodes) const {
  return Collect(nodes, [&](NodeId node) { return name(node); });
}

std::vector<std::string> Topology::Names(NodeKind kind) const {
  std::vector<std::string> names;
  for (const Node& node : nodes_) {
    if (node.kind == kind) names.push_back(node.name);
  }
  return names;
}

}  // namespace banyan::planning
