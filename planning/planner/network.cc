#include "planning/planner/network.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "planning/planner/routes.h"

namespace banyan::planning {

Network::Network(Topology topology)
    : topology_(std::move(topology)),
      first_relay_(2 * topology_.links().size()),
      arcs_(topology_.nodes().size()),
      single_homed_(arcs_.size()),
      has_relay_(arcs_.size()),
      capacities_(first_relay_ + arcs_.size(), kUnlimited) {
  for (ResourceId resource = 0; resource < first_relay_; ++resource) {
    capacities_[resource] = LinkOf(resource).bookable;
    if (LinkOf(resource).state == LinkState::kUp) {
      arcs_[From(resource)].push_back({To(resource), resource});
    }
  }
  for (NodeId node = 0; node < arcs_.size(); ++node) {
    single_homed_[node] = !topology_.IsSwitch(node) && arcs_[node].size() == 1 &&
                          topology_.IsSwitch(arcs_[node].front().to);
  }
  routes_ = std::make_unique<Routes>(*this);
}

Network::~Network() = default;

void Network::AddRelay(NodeId node, std::optional<Rate> cap) {
  has_relay_[node] = true;
  capacities_[RelayResource(node)] =
      std::min(cap.value_or(kUnlimited), topology_.nodes()[node].relay_cap.value_or(kUnlimited));
}

void Network::AddExpectedRelays() {
  for (NodeId node = 0; node < arcs_.size(); ++node) {
    if (topology_.nodes()[node].expects_relay) AddRelay(node);
  }
}

std::optional<ResourceId> Network::LinkResource(NodeId from, NodeId to) const {
  const std::optional<LinkId> link = topology_.FindLink(from, to);
  if (!link) return std::nullopt;
  return 2 * *link + (topology_.links()[*link].a == from ? 0 : 1);
}

std::optional<ResourceId> Network::LinkResource(std::string_view from, std::string_view to) const {
  const std::optional<NodeId> a = topology_.FindNode(from);
  const std::optional<NodeId> b = topology_.FindNode(to);
  return a && b ? LinkResource(*a, *b) : std::nullopt;
}

Usage Network::PathBetween(std::string_view from, std::string_view to) const {
  const std::optional<NodeId> a = topology_.FindNode(from);
  const std::optional<NodeId> b = topology_.FindNode(to);
  std::vector<Use> uses;
  if (a && b && routes_->Distance(*a, *b)) routes_->Append(*a, *b, 1, uses);
  return Merge(std::move(uses));
}

NodeId Network::From(ResourceId resource) const {
  if (!IsLink(resource)) return resource - first_relay_;
  return resource % 2 == 0 ? LinkOf(resource).a : LinkOf(resource).b;
}

std::string Network::Describe(ResourceId resource) const {
  const std::string& from = topology_.name(From(resource));
  if (!IsLink(resource)) return absl::StrCat("the relay on ", from);
  return absl::StrCat("the link ", from, " -> ", topology_.name(To(resource)));
}

}  // namespace banyan::planning
