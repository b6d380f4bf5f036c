// A Topology is the network as its operator describes it: switches, hosts, their links, and where
// relays are expected. It is a plain value, and any thread may call its const methods.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/units.h"

namespace banyan::planning {

// An id is a position in a topology's nodes or links. Ids index vectors, so they are not enums.
using NodeId = uint32_t;
using LinkId = uint32_t;

inline constexpr size_t kMaxLinks = 2'000'000;

// Banyan plans around a link that is down or drained, and expects the switches to route around it.
enum class LinkState { kUp, kDown, kDrained };

std::string_view LinkStateName(LinkState state);
absl::StatusOr<LinkState> ParseLinkState(std::string_view text);

enum class NodeKind { kSwitch, kHost };

struct Node {
  std::string name;
  NodeKind kind = NodeKind::kHost;
  bool expects_relay = false;
  // A relay here can send at most this much, summed over all its streams.
  std::optional<Rate> relay_cap;
};

// A link is full duplex: each direction has the whole rate.
struct Link {
  NodeId a = 0;
  NodeId b = 0;
  Rate rate;
  Rate bookable;  // Banyan may book this part of `rate`.
  LinkState state = LinkState::kUp;
};

class Topology {
 public:
  absl::StatusOr<NodeId> AddNode(std::string name, NodeKind kind);
  absl::Status ExpectRelay(NodeId node, std::optional<Rate> cap);
  // Parallel links become one, with the summed rates of those that are up.
  absl::Status AddLink(Link link);
  void SetLinkState(LinkId link, LinkState state) { links_[link].state = state; }

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Link>& links() const { return links_; }
  const std::string& name(NodeId node) const { return nodes_[node].name; }
  bool IsSwitch(NodeId node) const { return nodes_[node].kind == NodeKind::kSwitch; }

  std::optional<NodeId> FindNode(std::string_view name) const;
  std::optional<LinkId> FindLink(NodeId a, NodeId b) const;

  // Finds a node by the name that a machine gives itself: exactly, or else in any letter case, with
  // "gpu0" and "gpu0.example.org" matching each other. The error names the node.
  absl::StatusOr<NodeId> Resolve(std::string_view name) const;
  // Works like Resolve, and refuses a switch.
  absl::StatusOr<NodeId> ResolveHost(std::string_view name) const;
  absl::StatusOr<std::vector<NodeId>> ResolveHosts(std::string_view hostlist) const;

  std::vector<std::string> Names(const std::vector<NodeId>& nodes) const;
  // These names come in the order in which they were added.
  std::vector<std::string> SwitchNames() const { return Names(NodeKind::kSwitch); }
  std::vector<std::string> HostNames() const { return Names(NodeKind::kHost); }
  std::vector<std::string> RelayNames() const { return Names(relays_); }

 private:
  std::vector<std::string> Names(NodeKind kind) const;

  std::vector<Node> nodes_;
  std::vector<Link> links_;
  std::vector<NodeId> relays_;
  absl::flat_hash_map<std::string, NodeId> by_name_;
  absl::flat_hash_map<std::pair<NodeId, NodeId>, LinkId> by_ends_;  // The lower id comes first.
};

}  // namespace banyan::planning
