// A Network is a topology as it stands now: the links that are up, the relays that run, and the
// numbering of their resources. It caches routes, so even its const methods belong to one thread.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/units.h"
#include "planning/planner/usage.h"
#include "planning/topology/topology.h"

namespace banyan::planning {

class Routes;

// An Arc is one direction of a link that is up.
struct Arc {
  NodeId to = 0;
  ResourceId resource = 0;
};

// Returns the other direction of the same link.
constexpr ResourceId Reverse(ResourceId direction) { return direction ^ 1; }

class Network {
 public:
  // A new network has no relay running.
  explicit Network(Topology topology);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  const Topology& topology() const { return topology_; }
  const Routes& routes() const { return *routes_; }

  // The relay's throughput is the lower of `cap` and the topology's.
  void AddRelay(NodeId node, std::optional<Rate> cap = std::nullopt);
  void AddExpectedRelays();
  void RemoveRelay(NodeId node) { has_relay_[node] = false; }
  bool HasRelay(NodeId node) const { return has_relay_[node]; }
  // A free relay is a switch's relay with no cap. Sending through it never beats sending to it.
  bool IsFreeRelay(NodeId node) const {
    return has_relay_[node] && topology_.IsSwitch(node) &&
           capacities_[RelayResource(node)] == kUnlimited;
  }

  std::span<const Arc> Arcs(NodeId node) const { return arcs_[node]; }
  // Returns the way out of a host whose only link leads to a switch, or null for any other node.
  const Arc* Uplink(NodeId node) const {
    return single_homed_[node] ? arcs_[node].data() : nullptr;
  }
  // Returns where a node's routes begin to branch: the switch behind its uplink, or else the node
  // itself.
  NodeId Anchor(NodeId node) const { return single_homed_[node] ? arcs_[node].front().to : node; }

  // Limits one direction of a link to less than the topology gives it. kUnlimited lifts the limit.
  void Derate(ResourceId link, Rate limit) {
    capacities_[link] = std::min(limit, LinkOf(link).bookable);
  }
  bool IsDerated(ResourceId link) const { return capacities_[link] < LinkOf(link).bookable; }
  // Returns what Banyan may book, by resource, whatever the state of the link.
  const std::vector<Rate>& capacities() const { return capacities_; }
  bool IsLink(ResourceId resource) const { return resource < first_relay_; }
  // Finds the link between two nodes, in any state.
  std::optional<ResourceId> LinkResource(NodeId from, NodeId to) const;
  std::optional<ResourceId> LinkResource(std::string_view from, std::string_view to) const;
  ResourceId RelayResource(NodeId node) const { return first_relay_ + node; }
  // Returns what one copy uses between two nodes, or nothing if either is unknown or has no path.
  Usage PathBetween(std::string_view from, std::string_view to) const;
  // LinkOf, From and To take a direction of a link. From also takes a relay, and gives its node.
  const Link& LinkOf(ResourceId resource) const { return topology_.links()[resource / 2]; }
  NodeId From(ResourceId resource) const;
  NodeId To(ResourceId resource) const { return From(Reverse(resource)); }
  // Returns the names of a link's ends, in the direction of the traffic.
  std::pair<const std::string&, const std::string&> Ends(ResourceId link) const {
    return {topology_.name(From(link)), topology_.name(To(link))};
  }
  // Returns text such as "the link leaf0 -> spine1", or "the relay on leaf0".
  std::string Describe(ResourceId resource) const;

 private:
  Topology topology_;
  ResourceId first_relay_;
  std::vector<std::vector<Arc>> arcs_;
  std::vector<bool> single_homed_;
  std::vector<bool> has_relay_;
  std::vector<Rate> capacities_;
  std::unique_ptr<Routes> routes_;
};

}  // namespace banyan::planning
