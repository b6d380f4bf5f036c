// A TopologyDraft is a network as some source describes it, on its way to a topology file. Unlike a
// Topology it may lack rates, be in pieces, and have names that a hostlist cannot hold.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "planning/topology/import/import.h"
#include "planning/topology/topology.h"

namespace banyan::planning {

class TopologyDraft {
 public:
  // Host and Switch add the node unless it is there. A switch and a host may have the same name.
  NodeId Host(std::string_view name) { return Add(name, NodeKind::kHost); }
  NodeId Switch(std::string_view name) { return Add(name, NodeKind::kSwitch); }
  // Adds one cable. Refuses to pass the limits on nodes and links.
  absl::Status Join(NodeId a, NodeId b, std::optional<Rate> rate = std::nullopt);

  void Note(std::string note) { notes_.push_back(std::move(note)); }
  // Adds a note such as "`note`: 3 `noun`s, 'a[1-3]'", if there are any names.
  void Note(std::string_view note, std::string_view noun, std::vector<std::string> names);

  absl::StatusOr<Imported> Finish(const ImportOptions& options) &&;

 private:
  struct Cable {
    NodeId a;
    NodeId b;
    std::optional<Rate> rate;
  };

  NodeId Add(std::string_view name, NodeKind kind);
  bool IsSwitch(NodeId node) const { return nodes_[node].kind == NodeKind::kSwitch; }
  // Returns each node's distance from the nearest host.
  std::vector<size_t> Levels() const;
  // Returns, for each switch, one that stands for all the switches that it can reach.
  std::vector<NodeId> Pieces() const;
  void JoinPieces();
  void FillInRates(const ImportOptions& options);
  void MendNames();
  absl::StatusOr<std::string> Links() const;
  std::string Hostlist(const std::vector<NodeId>& nodes) const;

  std::vector<Node> nodes_;
  std::vector<Cable> cables_;
  std::array<absl::flat_hash_map<std::string, NodeId>, 2> by_name_;  // The index is the kind.
  std::vector<std::string> notes_;
};

}  // namespace banyan::planning
