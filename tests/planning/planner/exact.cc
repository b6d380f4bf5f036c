#include "tests/planning/planner/exact.h"

#include <interfaces/highs_c_api.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace banyan::planning {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A direction of a link by its ends. A node paired with itself stands for its relay.
using Pair = std::pair<NodeId, NodeId>;
using Load = std::map<Pair, double>;

class Model {
 public:
  explicit Model(const Topology& topology) : topology_(topology), next_(topology.nodes().size()) {
    for (const Link& link : topology.links()) {
      if (link.state != LinkState::kUp) continue;
      for (const auto& [a, b] : {Pair(link.a, link.b), Pair(link.b, link.a)}) {
        gbps_[{a, b}] = link.bookable / Rate::Gbps(1);
        next_[a].push_back(b);
      }
    }
    for (NodeId node = 0; node < next_.size(); ++node) {
      if (const auto cap = topology.nodes()[node].relay_cap)
        gbps_[{node, node}] = *cap / Rate::Gbps(1);
    }
  }

  const Load& gbps() const { return gbps_; }

  // Adds what `from` sends to `to`, and says whether there is a route.
  bool Send(NodeId from, NodeId to, double amount, bool from_relay, Load& load) const {
    std::map<NodeId, int> distance = {{to, 0}};
    std::vector<NodeId> order = {to};
    for (size_t i = 0; i < order.size(); ++i) {
      if (i > 0 && !topology_.IsSwitch(order[i])) continue;
      for (const NodeId node : next_[order[i]]) {
        if (distance.emplace(node, distance[order[i]] + 1).second) order.push_back(node);
      }
    }
    if (!distance.contains(from)) return false;
    if (from_relay && gbps_.contains({from, from})) load[{from, from}] += amount;
    Forward(from, to, amount, distance, load);
    return true;
  }

 private:
  void Forward(NodeId at, NodeId to, double amount, const std::map<NodeId, int>& distance,
               Load& load) const {
    std::vector<NodeId> closer;
    for (const NodeId node : next_[at]) {
      if ((node == to || topology_.IsSwitch(node)) && distance.at(node) == distance.at(at) - 1) {
        closer.push_back(node);
      }
    }
    for (const NodeId node : closer) {
      const double part = amount / static_cast<double>(closer.size());
      load[{at, node}] += part;
      if (node != to) Forward(node, to, part, distance, load);
    }
  }

  const Topology& topology_;
  std::vector<std::vector<NodeId>> next_;
  Load gbps_;
};

// All the hops that one source's trees may have.
class TreeOracle {
 public:
  TreeOracle(const Model& model, const Topology& topology, const Demand& demand, NodeId source) {
    std::vector<NodeId> nodes;
    for (const Receiver& receiver : demand.receivers) {
      if (receiver.node != source) nodes.push_back(receiver.node);
    }
    receivers_ = nodes.size();
    nodes.push_back(source);
    for (NodeId node = 0; node < topology.nodes().size(); ++node) {
      if (topology.nodes()[node].expects_relay && std::ranges::count(nodes, node) == 0) {
        nodes.push_back(node);
      }
    }
    size_ = nodes.size();
    for (size_t a = 0; a < size_; ++a) {
      for (size_t b = 0; b < size_; ++b) {
        Load load;
        if (a == b || b == receivers_ || !model.Send(nodes[a], nodes[b], 1, a > receivers_, load)) {
          continue;
        }
        if (demand.upward) model.Send(nodes[b], nodes[a], 1, b > receivers_, load);
        hops_.push_back({a, b, std::move(load)});
      }
    }
  }

  // Returns the least price of a tree, and adds its load to `load`.
  double Cheapest(const Load& tolls, Load& load) {
    std::vector<double> prices;
    for (const Hop& hop : hops_) {
      double& price = prices.emplace_back();
      for (const auto& [pair, copies] : hop.load) price += copies * tolls.at(pair);
    }
    const size_t all = (size_t{1} << receivers_) - 1;
    if (all == 0) return 0;
    best_.assign(all + 1, std::vector<Choice>(size_));
    for (size_t set = 1; set <= all; ++set) {
      std::vector<Choice>& best = best_[set];
      if (std::has_single_bit(set)) best[std::countr_zero(set)].price = 0;
      for (size_t part = (set - 1) & set; part > set / 2; part = (part - 1) & set) {
        for (size_t v = 0; v < size_; ++v) {
          const double price = best_[part][v].price + best_[set ^ part][v].price;
          if (price < best[v].price) best[v] = {price, part, nullptr};
        }
      }
      while (Relax(prices, best)) {
      }
    }
    Collect(all, receivers_, load);
    return best_[all][receivers_].price;
  }

 private:
  struct Hop {
    size_t parent;
    size_t child;
    Load load;
  };

  // How a vertex best serves a set of receivers: by splitting off a part, or by one hop.
  struct Choice {
    double price = kInfinity;
    size_t part = 0;
    const Hop* hop = nullptr;
  };

  bool Relax(const std::vector<double>& prices, std::vector<Choice>& best) const {
    bool changed = false;
    for (size_t i = 0; i < hops_.size(); ++i) {
      const double price = prices[i] + best[hops_[i].child].price;
      if (price >= best[hops_[i].parent].price) continue;
      best[hops_[i].parent] = {price, 0, &hops_[i]};
      changed = true;
    }
    return changed;
  }

  void Collect(size_t set, size_t vertex, Load& load) const {
    const Choice& choice = best_[set][vertex];
    if (choice.hop != nullptr) {
      for (const auto& [pair, copies] : choice.hop->load) load[pair] += copies;
      Collect(set, choice.hop->child, load);
    } else if (choice.part != 0) {
      Collect(choice.part, vertex, load);
      Collect(set ^ choice.part, vertex, load);
    }
  }

  size_t receivers_ = 0;  // They come first, then the source, then the relays.
  size_t size_ = 0;
  std::vector<Hop> hops_;
  std::vector<std::vector<Choice>> best_;  // It is indexed by set of receivers, then by vertex.
};

std::string ShapeFault(const Topology& topology, const Demand& demand, const Tree& tree) {
  if (tree.rate <= Rate()) return "a tree has no rate";
  if (tree.vertices.at(0).node != demand.sources.at(tree.source)) return "a root is not its source";
  std::set<NodeId> missing;
  for (const Receiver& receiver : demand.receivers) missing.insert(receiver.node);
  missing.erase(tree.vertices[0].node);
  std::set<NodeId> seen = {tree.vertices[0].node};
  std::set<NodeId> childless_relays;
  for (size_t i = 1; i < tree.vertices.size(); ++i) {
    const auto [node, parent, workers] = tree.vertices[i];
    if (parent >= i) return "a child comes before its parent";
    if (!seen.insert(node).second) return topology.name(node) + " appears twice";
    childless_relays.erase(tree.vertices[parent].node);
    if (missing.erase(node) == 1) continue;
    if (!topology.nodes()[node].expects_relay) return topology.name(node) + " has no relay";
    childless_relays.insert(node);
  }
  if (!childless_relays.empty()) return "a relay is a leaf";
  return missing.empty() ? "" : topology.name(*missing.begin()) + " is not reached";
}

bool AddTreeLoad(const Model& model, const Demand& demand, const Tree& tree, Load& load) {
  const double gbps = tree.rate / Rate::Gbps(1);
  std::vector<double> below(tree.vertices.size());
  for (size_t i = tree.vertices.size(); i-- > 1;) {
    const Vertex& child = tree.vertices[i];
    const Vertex& parent = tree.vertices[child.parent];
    below[i] += child.workers;
    below[child.parent] += below[i];
    if (!model.Send(parent.node, child.node, gbps, child.parent > 0 && parent.workers == 0, load)) {
      return false;
    }
    if (!demand.upward) continue;
    model.Send(child.node, parent.node, gbps * (demand.combine ? 1 : below[i]), child.workers == 0,
               load);
  }
  return true;
}

}  // namespace

Rate ExactOptimum(const Topology& topology, const Demand& demand) {
  const Model model(topology);
  const std::unique_ptr<void, void (*)(void*)> owner(Highs_create(), Highs_destroy);
  void* highs = owner.get();
  Highs_setBoolOptionValue(highs, "output_flag", 0);
  Highs_setIntOptionValue(highs, "threads", 1);
  // Where shares are fixed, a row for each source says that its trees carry its part of column 0.
  std::vector<TreeOracle> oracles;
  const bool fixed = !demand.shares.empty();
  Highs_addCol(highs, fixed ? -1 : 0, 0, kInfinity, 0, nullptr, nullptr);
  for (size_t i = 0; i < demand.sources.size(); ++i) {
    oracles.emplace_back(model, topology, demand, demand.sources[i]);
    const HighsInt total = 0;
    const double share = fixed ? demand.shares[i] : 0;
    Highs_addRow(highs, -kInfinity, 0, 1, &total, &share);
  }
  std::map<Pair, HighsInt> row_of;
  for (const auto& [pair, gbps] : model.gbps()) {
    row_of[pair] = Highs_getNumRow(highs);
    Highs_addRow(highs, -kInfinity, gbps, 0, nullptr, nullptr);
  }
  std::vector<double> duals(Highs_getNumRow(highs));
  for (bool added = true, first = true; added; first = false) {
    added = false;
    // A trace of a toll on every link keeps trees from wandering over the free ones.
    Load tolls;
    for (const auto& [pair, row] : row_of) tolls[pair] = std::max(-duals[row], 0.0) + 1e-9;
    for (HighsInt source = 0; std::cmp_less(source, oracles.size()); ++source) {
      Load load;
      const double price = oracles[source].Cheapest(tolls, load);
      if (!first && price > (fixed ? -duals[source] : 1) - 1e-6) continue;
      std::vector<HighsInt> rows = {source};
      std::vector<double> values = {-1};
      for (const auto& [pair, copies] : load) {
        rows.push_back(row_of.at(pair));
        values.push_back(copies);
      }
      Highs_addCol(highs, fixed ? 0 : -1, 0, kInfinity, static_cast<HighsInt>(rows.size()),
                   rows.data(), values.data());
      added = true;
    }
    Highs_run(highs);
    CHECK_EQ(Highs_getModelStatus(highs), kHighsModelStatusOptimal);
    Highs_getSolution(highs, nullptr, nullptr, nullptr, duals.data());
  }
  return Rate::Gbps(-Highs_getObjectiveValue(highs));
}

std::string Fault(const Topology& topology, const std::vector<Demand>& demands,
                  const std::vector<Packing>& plans) {
  const Model model(topology);
  Load load;
  for (size_t i = 0; i < plans.size(); ++i) {
    for (const Tree& tree : plans[i]) {
      if (std::string fault = ShapeFault(topology, demands[i], tree); !fault.empty()) return fault;
      if (!AddTreeLoad(model, demands[i], tree, load)) return "a hop has no route";
    }
  }
  for (const auto& [pair, gbps] : load) {
    if (gbps <= model.gbps().at(pair) * (1 + 1e-6)) continue;
    return absl::StrCat(topology.name(pair.first), " -> ", topology.name(pair.second), " carries ",
                        gbps, " of ", model.gbps().at(pair), " Gbit/s");
  }
  return "";
}

}  // namespace banyan::planning
