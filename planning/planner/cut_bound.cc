#include "planning/planner/cut_bound.h"

#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_map.h"

namespace banyan::planning {
namespace {

// A CutSearch finds maximum flows into one receiver after another. A node that the best cut so far
// cannot part from the sources becomes a source itself, as in Hao and Orlin's algorithm. Searches
// run backward from the receiver and so end within a few links, which keeps the whole near linear.
class CutSearch {
 public:
  CutSearch(const Network& network, const Demand& demand, std::span<const Rate> available)
      : network_(network),
        available_(available),
        passes_(network.topology().nodes().size()),
        supplied_(passes_.size()),
        seen_in_(passes_.size()),
        toward_(passes_.size()),
        flow_(available.size()) {
    for (NodeId node = 0; node < passes_.size(); ++node) {
      passes_[node] = network.topology().IsSwitch(node) || network.HasRelay(node);
    }
    for (const Receiver& receiver : demand.receivers) passes_[receiver.node] = true;
    for (const NodeId source : demand.sources) passes_[source] = supplied_[source] = true;
  }

  void Visit(NodeId receiver, Cut& best) {
    if (supplied_[receiver]) return;
    // Whatever reaches a host with one link has passed its switch.
    const NodeId anchor = network_.Anchor(receiver);
    if (anchor != receiver && !supplied_[anchor]) Separate(anchor, receiver, best);
    Separate(receiver, receiver, best);
  }

 private:
  Rate Residual(ResourceId arc) const { return available_[arc] - flow_[arc]; }

  // Finds a path with room from any supplied node, and returns that node.
  std::optional<NodeId> Search(NodeId sink) {
    seen_in_[sink] = ++search_;
    reached_.assign(1, sink);
    for (size_t next = 0; next < reached_.size(); ++next) {
      for (const Arc& arc : network_.Arcs(reached_[next])) {
        const ResourceId inward = Reverse(arc.resource);
        if (seen_in_[arc.to] == search_ || !passes_[arc.to]) continue;
        if (Residual(inward) <= (available_[inward] + available_[arc.resource]) * 1e-12) continue;
        seen_in_[arc.to] = search_;
        toward_[arc.to] = inward;
        if (supplied_[arc.to]) return arc.to;
        reached_.push_back(arc.to);
      }
    }
    return std::nullopt;
  }

  void Separate(NodeId sink, NodeId receiver, Cut& best) {
    std::vector<ResourceId> touched;
    for (Rate total; total < best.rate * (1 - 1e-9);) {
      const std::optional<NodeId> start = Search(sink);
      if (!start) {
        best = {total, receiver, LinksIntoReached()};
        break;
      }
      Rate room = kUnlimited;
      for (NodeId at = *start; at != sink; at = network_.To(toward_[at])) {
        room = std::min(room, Residual(toward_[at]));
      }
      for (NodeId at = *start; at != sink; at = network_.To(toward_[at])) {
        flow_[toward_[at]] += room;
        flow_[Reverse(toward_[at])] -= room;
        touched.push_back(toward_[at]);
      }
      total += room;
    }
    for (const ResourceId arc : touched) flow_[arc] = flow_[Reverse(arc)] = Rate();
    supplied_[sink] = true;
  }

  std::vector<ResourceId> LinksIntoReached() const {
    std::vector<ResourceId> links;
    for (const NodeId node : reached_) {
      for (const Arc& arc : network_.Arcs(node)) {
        if (seen_in_[arc.to] != search_ && passes_[arc.to]) links.push_back(Reverse(arc.resource));
      }
    }
    return links;
  }

  const Network& network_;
  std::span<const Rate> available_;
  std::vector<bool> passes_;
  std::vector<bool> supplied_;
  std::vector<uint32_t> seen_in_;  // Each node has the number of the last search that reached it.
  std::vector<ResourceId> toward_;
  std::vector<Rate> flow_;
  std::vector<NodeId> reached_;
  uint32_t search_ = 0;
};

struct Duplex {
  Rate in;
  Rate out;
};

Duplex LinksOf(const Network& network, NodeId node, std::span<const Rate> available) {
  Duplex total;
  for (const Arc& arc : network.Arcs(node)) {
    total.in += available[Reverse(arc.resource)];
    total.out += available[arc.resource];
  }
  return total;
}

// Where no switch copies, hosts send every copy that a receiver gets, and every one it returns.
Rate ForwardingBound(const Network& network, const Demand& demand,
                     std::span<const Rate> available) {
  std::vector<bool> sends(network.topology().nodes().size());
  for (const Receiver& receiver : demand.receivers) sends[receiver.node] = true;
  const bool beside_receiver =
      std::ranges::any_of(demand.sources, [&](NodeId source) -> bool { return sends[source]; });
  for (const NodeId source : demand.sources) sends[source] = true;
  Rate total;
  for (NodeId node = 0; node < sends.size(); ++node) {
    if (network.HasRelay(node) && network.topology().IsSwitch(node)) return kUnlimited;
    if (sends[node] || network.HasRelay(node)) total += LinksOf(network, node, available).out;
  }
  const size_t hops = demand.receivers.size() - (beside_receiver ? 1 : 0);
  return total / static_cast<double>(hops * (demand.upward ? 2 : 1));
}

}  // namespace

Cut ThinnestCut(const Network& network, const Demand& demand, std::span<const Rate> available) {
  Cut best;
  CutSearch search(network, demand, available);
  for (const Receiver& receiver : demand.receivers) search.Visit(receiver.node, best);
  return best;
}

Rate HostBound(const Network& network, const Demand& demand, std::span<const Rate> available) {
  // With one receiver, a source beside it needs no link at all.
  if (demand.receivers.size() < 2) return kUnlimited;

  absl::flat_hash_map<NodeId, double> share_at;
  for (size_t i = 0; i < demand.sources.size(); ++i) {
    share_at[demand.sources[i]] += demand.shares.empty() ? 0 : demand.shares[i];
  }
  Rate bound = ForwardingBound(network, demand, available);
  for (const auto& [node, share] : share_at) {
    if (share > 0) bound = std::min(bound, LinksOf(network, node, available).out / share);
  }
  for (const Receiver& receiver : demand.receivers) {
    const auto entry = share_at.find(receiver.node);
    const double own = entry == share_at.end() ? 0 : demand.shares.empty() ? 1 : entry->second;
    const auto [in, out] = LinksOf(network, receiver.node, available);
    if (own < 1) bound = std::min(bound, in / (1 - own));
    bound = std::min(bound, demand.upward ? std::min(in, out) : in + out);
  }
  return bound;
}

}  // namespace banyan::planning
