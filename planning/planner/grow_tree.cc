#include "planning/planner/grow_tree.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <queue>
#include <tuple>
#include <utility>

#include "planning/planner/hop_prices.h"

namespace banyan::planning {
namespace {

// A rack in which nobody can forward joins late, or the tree could run out of senders. The delay is
// a price in link crossings, more than any depth costs and less than an overload.
constexpr double kDeadEndDelay = 100;
// Trees often aim at a bound that is slightly out of reach, which must not make every host full.
constexpr double kSlack = 0.02;

// An Offer is a price, and the position of a vertex or a hop.
using Offer = std::pair<double, uint32_t>;
using Offers = std::priority_queue<Offer, std::vector<Offer>, std::greater<>>;

class Growth {
 public:
  Growth(const Overlay& overlay, uint32_t source, const std::vector<bool>& spanned, Prices& prices,
         double depth_price, uint64_t& work)
      : overlay_(overlay),
        root_(overlay.SiteOfSource(source)),
        missing_(spanned),
        prices_(prices),
        depth_price_(depth_price),
        work_(work),
        senders_(spanned.size()),
        postponed_(spanned.size()) {}

  std::vector<Vertex> Run() && {
    vertices_.push_back({.node = overlay_.sites()[root_].node});
    depths_.push_back(0);
    FindDeadEnds();
    OfferSender(root_, 0);
    OfferHops(root_);
    while (!hops_.empty()) {
      const auto [offered, hop] = hops_.top();
      hops_.pop();
      if (!missing_[overlay_.hops()[hop].child]) continue;
      // Prices only rise, so an offer that still stands is the cheapest.
      if (const double price = RankOf(hop); price > offered) {
        hops_.emplace(price, hop);
      } else {
        Join(hop);
      }
    }
    for (SiteId site = 0; site < postponed_.size(); ++site) AttachMembers(site, postponed_[site]);
    prices_.Charge(charged_, -1);
    work_ += 128 * vertices_.size() + 4 * charged_.size();
    return std::move(vertices_);
  }

 private:
  End EndOf(uint32_t vertex, bool parent) const {
    return {vertices_[vertex].node, vertex > 0 && vertices_[vertex].workers == 0, parent};
  }

  void Charge(Use use) {
    prices_.Charge(use);
    charged_.push_back(use);
  }

  void Charge(End end) {
    ForEachUse(overlay_, end, [this](Use use) { Charge(use); });
  }

  double PriceOf(HopId id) {
    const Hop& hop = overlay_.hops()[id];
    work_ += 16 + (hop.up != nullptr ? 4 : 2) * hop.down->size();
    return senders_[hop.parent].top().first + HopPrice(overlay_, prices_, hop);
  }

  void OfferSender(SiteId site, uint32_t vertex) {
    senders_[site].emplace(
        EndPrice(overlay_, prices_, EndOf(vertex, true)) + depth_price_ * depths_[vertex], vertex);
  }

  void OfferHops(SiteId site) {
    for (const HopId hop : overlay_.sites()[site].out) {
      if (missing_[overlay_.hops()[hop].child]) hops_.emplace(RankOf(hop), hop);
    }
  }

  // Hangs `child` under the cheapest sender of a site, and returns its position.
  uint32_t Attach(SiteId site, Receiver child) {
    const uint32_t parent = senders_[site].top().second;
    senders_[site].pop();
    vertices_.push_back({child.node, parent, child.workers});
    depths_.push_back(depths_[parent] + 1);
    Charge(EndOf(parent, true));
    Charge(EndOf(vertices_.size() - 1, false));
    OfferSender(site, parent);
    return vertices_.size() - 1;
  }

  uint32_t AttachOver(HopId id, Receiver child) {
    const Hop& hop = overlay_.hops()[id];
    for (const Use& use : *hop.down) Charge(use);
    if (hop.up != nullptr) {
      for (const Use& use : *hop.up) Charge(use);
    }
    return Attach(hop.parent, child);
  }

  void Join(HopId hop) {
    const SiteId id = overlay_.hops()[hop].child;
    const Site& site = overlay_.sites()[id];
    missing_[id] = false;
    if (site.kind == Site::Kind::kRack) {
      JoinRack(hop);
    } else {
      OfferSender(id, AttachOver(hop, {site.node, 0}));
      for (const Receiver& member : site.members) {
        if (member.node != vertices_[0].node) Attach(id, member);
      }
    }
    OfferHops(id);
  }

  // Returns whether a receiver that has yet to join would have no room to forward, and its price.
  std::pair<bool, double> Forwarding(NodeId node) {
    const End sender{.node = node, .parent = true};
    bool full = false;
    ForEachUse(overlay_, {.node = node}, [this](Use use) { prices_.Charge(use); });
    ForEachUse(overlay_, sender, [&](Use use) { full |= !prices_.HasRoomFor(use, kSlack); });
    const double price = EndPrice(overlay_, prices_, sender);
    ForEachUse(overlay_, {.node = node}, [this](Use use) { prices_.Charge(use, -1); });
    return {full, price};
  }

  void FindDeadEnds() {
    for (const Site& site : overlay_.sites()) {
      const auto full = [this](Receiver member) {
        return member.node == vertices_[0].node || Forwarding(member.node).first;
      };
      delays_.push_back(site.kind == Site::Kind::kRack && std::ranges::all_of(site.members, full)
                            ? kDeadEndDelay
                            : 0);
    }
  }

  // Returns the price of a hop into a missing site, as it counts for the order of joining.
  double RankOf(HopId hop) { return PriceOf(hop) + delays_[overlay_.hops()[hop].child]; }

  // The members that can forward best come first, so that the others find a sender. Those with no
  // room to forward wait until the end, because they would use up senders and bring none.
  void JoinRack(HopId entry) {
    const SiteId id = overlay_.hops()[entry].child;
    std::vector<std::tuple<bool, double, NodeId, uint32_t>> order;
    for (const auto [node, workers] : overlay_.sites()[id].members) {
      if (node == vertices_[0].node) continue;
      const auto [full, price] = Forwarding(node);
      order.emplace_back(full, price, node, workers);
    }
    std::ranges::sort(order);
    std::vector<Receiver> forwarders;
    for (const auto& [full, price, node, workers] : order) {
      if (senders_[id].empty()) {
        OfferSender(id, AttachOver(entry, {node, workers}));
      } else {
        (full ? postponed_[id] : forwarders).push_back({node, workers});
      }
    }
    AttachMembers(id, forwarders);
  }

  // Each member takes its copy from within the rack, or from outside where that is cheaper.
  void AttachMembers(SiteId rack, const std::vector<Receiver>& members) {
    if (members.empty()) return;
    Offers outside;
    for (const HopId hop : overlay_.sites()[rack].in) {
      if (!senders_[overlay_.hops()[hop].parent].empty()) outside.emplace(PriceOf(hop), hop);
    }
    for (const Receiver& member : members) {
      const std::optional<HopId> hop = CheaperThan(senders_[rack].top().first, outside);
      OfferSender(rack, hop ? AttachOver(*hop, member) : Attach(rack, member));
    }
  }

  std::optional<HopId> CheaperThan(double limit, Offers& offers) {
    while (offers.top().first < limit) {
      const auto [offered, hop] = offers.top();
      const double price = PriceOf(hop);
      if (price <= offered) return hop;
      offers.pop();
      offers.emplace(price, hop);
    }
    return std::nullopt;
  }

  const Overlay& overlay_;
  SiteId root_;
  std::vector<bool> missing_;  // The flags are indexed by site.
  Prices& prices_;
  double depth_price_;
  uint64_t& work_;

  std::vector<Vertex> vertices_;
  std::vector<int> depths_;
  std::vector<Offers> senders_;                   // Each site has its vertices so far.
  std::vector<std::vector<Receiver>> postponed_;  // The lists are indexed by site.
  std::vector<double> delays_;                    // The delays are indexed by site.
  Offers hops_;  // These hops lead from the tree to the missing sites.
  std::vector<Use> charged_;
};

}  // namespace

std::vector<Vertex> GrowTree(const Overlay& overlay, uint32_t source,
                             const std::vector<bool>& spanned, Prices& prices, double depth_price,
                             uint64_t& work) {
  return Growth(overlay, source, spanned, prices, depth_price, work).Run();
}

}  // namespace banyan::planning
