#include "tests/planning/planner/graphs.h"

#include <algorithm>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "planning/planner/network.h"
#include "planning/planner/routes.h"
#include "planning/topology/hostlist.h"

namespace banyan::planning {
namespace {

class Generator {
 public:
  Generator(GraphKind kind, GraphSize size, std::mt19937_64& random)
      : kind_(kind), size_(size), random_(random) {}

  Topology Make() && {
    leaves_ = AddSwitches("leaf", size_.leaves);
    const std::vector<NodeId> spines = AddSwitches("spine", size_.spines);
    if (kind_ == GraphKind::kThreeTiers) {
      AddPods(spines);
    } else {
      Join(leaves_, spines);
    }
    if (kind_ == GraphKind::kIrregular) AddShortcuts();
    const size_t switches = topology_.nodes().size();
    AddHost("ps0", 0);
    for (int i = 0; i < size_.leaves * size_.hosts_per_leaf; ++i) {
      AddHost(absl::StrCat("w", i), i / size_.hosts_per_leaf);
    }
    for (int i = 0; i < 2 && (kind_ == GraphKind::kHostRelays || kind_ == GraphKind::kIrregular);
         ++i) {
      const NodeId spare = AddHost(absl::StrCat("spare", i), random_() % leaves_.size());
      CHECK_OK(topology_.ExpectRelay(spare, std::nullopt));
    }
    AddSwitchRelays(switches);
    return std::move(topology_);
  }

 private:
  bool Chance(int percent) { return std::cmp_less(random_() % 100, percent); }
  Rate OneOf(const std::vector<double>& gbps) { return Rate::Gbps(gbps[random_() % gbps.size()]); }

  std::vector<NodeId> AddSwitches(const std::string& stem, int count) {
    std::vector<NodeId> nodes(count);
    for (int i = 0; i < count; ++i) {
      nodes[i] = topology_.AddNode(absl::StrCat(stem, i), NodeKind::kSwitch).value();
    }
    return nodes;
  }

  void Join(const std::vector<NodeId>& lower, const std::vector<NodeId>& upper) {
    const bool failures = kind_ == GraphKind::kFailedLinks;
    for (const NodeId a : lower) {
      for (const NodeId b : upper) {
        const Rate rate = failures ? Rate::Gbps(25) : OneOf({10, 25, 25, 40, 50});
        const double bookable = kind_ == GraphKind::kIrregular && Chance(30) ? 0.7 : 1;
        const bool down = Chance(failures ? 25 : kind_ == GraphKind::kMixedSpeeds ? 5 : 10);
        CHECK_OK(topology_.AddLink(
            {a, b, rate, rate * bookable, down ? LinkState::kDown : LinkState::kUp}));
      }
    }
  }

  // Pods of two leaves and two aggregation switches, each of which reaches half the cores.
  void AddPods(const std::vector<NodeId>& cores) {
    for (size_t first = 0; first < leaves_.size(); first += 2) {
      const std::vector<NodeId> aggregation = AddSwitches(absl::StrCat("pod", first / 2, "-"), 2);
      Join({leaves_.begin() + first, leaves_.begin() + std::min(first + 2, leaves_.size())},
           aggregation);
      for (size_t core = 0; core < cores.size(); ++core)
        Join({aggregation[core % 2]}, {cores[core]});
    }
  }

  void AddShortcuts() {
    for (size_t leaf = 1; leaf < leaves_.size(); ++leaf) {
      if (Chance(50)) Join({leaves_[leaf]}, {leaves_[random_() % leaf]});
    }
  }

  NodeId AddHost(const std::string& name, size_t leaf) {
    const NodeId host = topology_.AddNode(name, NodeKind::kHost).value();
    const bool dual =
        kind_ == GraphKind::kDualHomed || (kind_ == GraphKind::kIrregular && Chance(30));
    const bool all_relays = kind_ == GraphKind::kMixedSpeeds || kind_ == GraphKind::kFailedLinks;
    for (size_t i = 0; i < (dual ? 2 : 1); ++i) {
      const Rate rate = all_relays ? Rate::Gbps(800)
                        : dual     ? OneOf({25, 50, 100})
                                   : OneOf({50, 100, 100, 200});
      CHECK_OK(topology_.AddLink({host, leaves_[(leaf + i) % leaves_.size()], rate, rate}));
    }
    return host;
  }

  void AddSwitchRelays(size_t switches) {
    int percent = 100;
    if (kind_ == GraphKind::kNoRelays || kind_ == GraphKind::kHostRelays) percent = 0;
    if (kind_ == GraphKind::kSomeRelays || kind_ == GraphKind::kIrregular) percent = 50;
    if (kind_ == GraphKind::kThreeTiers || kind_ == GraphKind::kDualHomed) {
      percent = std::array{100, 100, 50, 0}[random_() % 4];
    }
    for (NodeId node = 0; node < switches; ++node) {
      const bool capped =
          kind_ == GraphKind::kCappedRelays || (kind_ == GraphKind::kIrregular && Chance(30));
      if (!Chance(percent)) continue;
      CHECK_OK(
          topology_.ExpectRelay(node, capped ? std::optional(OneOf({20, 50, 150})) : std::nullopt));
    }
  }

  GraphKind kind_;
  GraphSize size_;
  std::mt19937_64& random_;
  Topology topology_;
  std::vector<NodeId> leaves_;
};

}  // namespace

Topology RandomGraph(GraphKind kind, GraphSize size, uint64_t seed) {
  std::mt19937_64 random(seed * kGraphKindNames.size() + static_cast<int>(kind));
  while (true) {
    const Network network(Generator(kind, size, random).Make());
    bool connected = true;
    for (NodeId node = 0; node < network.topology().nodes().size(); ++node) {
      connected &= network.routes().Distance(node, 0).has_value();
    }
    if (connected) return network.topology();
  }
}

Demand ToAllWorkers(const Topology& topology) {
  std::vector<std::string> workers = topology.HostNames();
  std::erase_if(workers, [](const std::string& name) { return !name.starts_with('w'); });
  return DemandBetween(topology, "ps0", CompressHostlist(workers));
}

Demand DemandBetween(const Topology& topology, std::string_view sources,
                     std::string_view receivers) {
  const std::vector<std::string> source_names = ExpandHostlist(sources).value();
  const std::vector<std::string> receiver_names = ExpandHostlist(receivers).value();
  Demand demand;
  for (const std::string& name : source_names)
    demand.sources.push_back(topology.ResolveHost(name).value());
  for (const std::string& name : receiver_names)
    demand.receivers.push_back({topology.ResolveHost(name).value()});
  return demand;
}

}  // namespace banyan::planning
