#include "scheduler/planner/grow_tree.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <queue>
#include <utility>

#include "scheduler/planner/hop_prices.h"

namespace banyan {
namespace {

// Positions of vertices or hops, by price.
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
        senders_(spanned.size()) {}

  std::vector<Vertex> Run() && {
    vertices_.push_back({.node = overlay_.sites()[root_].node});
    depths_.push_back(0);
    OfferSender(root_, 0);
    OfferHops(root_);
    while (!hops_.empty()) {
      const auto [offered, hop] = hops_.top();
      hops_.pop();
      if (!missing_[overlay_.hops()[hop].child]) continue;
      // Prices only rise, so an offer that still stands is the cheapest.
      if (const double price = PriceOf(hop); price > offered) {
        hops_.emplace(price, hop);
      } else {
        Join(hop);
      }
    }
    prices_.Charge(charged_, -1);
    work_ += 64 * vertices_.size();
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
    work_ += 8 + 2 * hop.down->size();
    return senders_[hop.parent].top().first + HopPrice(overlay_, prices_, hop);
  }

  void OfferSender(SiteId site, uint32_t vertex) {
    senders_[site].emplace(
        EndPrice(overlay_, prices_, EndOf(vertex, true)) + depth_price_ * depths_[vertex], vertex);
  }

  void OfferHops(SiteId site) {
    for (const HopId hop : overlay_.sites()[site].out) {
      if (missing_[overlay_.hops()[hop].child]) hops_.emplace(PriceOf(hop), hop);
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

  // The members that can forward best come first, so that the others find a sender.
  void JoinRack(HopId entry) {
    const SiteId id = overlay_.hops()[entry].child;
    const Site& site = overlay_.sites()[id];
    std::vector<Offer> order;
    for (uint32_t i = 0; i < site.members.size(); ++i) {
      const NodeId node = site.members[i].node;
      if (node == vertices_[0].node) continue;
      ForEachUse(overlay_, {.node = node}, [this](Use use) { prices_.Charge(use); });
      order.emplace_back(EndPrice(overlay_, prices_, {.node = node, .parent = true}), i);
      ForEachUse(overlay_, {.node = node}, [this](Use use) { prices_.Charge(use, -1); });
    }
    std::ranges::sort(order);

    Offers outside;
    for (const HopId hop : site.in) {
      if (!senders_[overlay_.hops()[hop].parent].empty()) outside.emplace(PriceOf(hop), hop);
    }
    for (const auto& [price, member] : order) {
      const std::optional<HopId> hop =
          senders_[id].empty() ? entry : CheaperThan(senders_[id].top().first, outside);
      OfferSender(id,
                  hop ? AttachOver(*hop, site.members[member]) : Attach(id, site.members[member]));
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
  std::vector<bool> missing_;  // By site.
  Prices& prices_;
  double depth_price_;
  uint64_t& work_;

  std::vector<Vertex> vertices_;
  std::vector<int> depths_;
  std::vector<Offers> senders_;  // By site: its vertices so far.
  Offers hops_;                  // From the tree to the missing sites.
  std::vector<Use> charged_;
};

}  // namespace

std::vector<Vertex> GrowTree(const Overlay& overlay, uint32_t source,
                             const std::vector<bool>& spanned, Prices& prices, double depth_price,
                             uint64_t& work) {
  return Growth(overlay, source, spanned, prices, depth_price, work).Run();
}

}  // namespace banyan
