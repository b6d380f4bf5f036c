#include "scheduler/card_pairing.h"

#include <algorithm>

#include "net/io/address.h"

namespace banyan::scheduler {
namespace {

using Card = proto::DataAddress::Card;

bool AreAlike(const Card& a, const Card& b) {
  return a.infiniband() == b.infiniband() && net::InRange(a.ip(), b.ip(), 0);
}

bool HasRoute(const Card& from, const Card& to) {
  return std::ranges::any_of(
      from.routes(), [&](const std::string& range) { return net::InRange(to.ip(), range); });
}

class RdmaPairing {
 public:
  RdmaPairing(const proto::DataAddress& parent, const proto::DataAddress& child)
      : parent_(parent), child_(child) {}

  RdmaRails Choose() {
    // Where the routes show no way at all, they may not be the whole truth.
    trusts_routes_ = !Spread([&](int from, int to) { return Reaches(from, to); }).empty();
    const CardPairs straight = Straight();
    const auto both_near = [&](int from, int to) {
      return IsNear(parent_, from) && IsNear(child_, to);
    };
    if (const CardPairs near = Only(straight, both_near); !near.empty())
      return {Named(near), Named(SparesFor(near, straight))};
    CardPairs half = Only(straight, [&](int /*from*/, int to) { return IsNear(child_, to); });
    if (half.empty() || child_.near_cards().names().empty())
      half = Only(straight, [&](int from, int /*to*/) { return IsNear(parent_, from); });
    if (half.empty()) half = straight;
    // Spines mostly join the rails, but only trying can tell.
    const CardPairs across =
        Spread([&](int from, int to) { return both_near(from, to) && Reaches(from, to); });
    return across.empty() ? RdmaRails{Named(half)} : RdmaRails{Named(across), Named(half)};
  }

 private:
  using Fits = std::function<bool(int, int)>;

  static bool IsNear(const proto::DataAddress& end, int card) {
    const auto& names = end.near_cards().names();
    return names.empty() || std::ranges::count(names, end.cards(card).name()) > 0;
  }

  bool Reaches(int from, int to) const {
    const Card& a = parent_.cards(from);
    const Card& b = child_.cards(to);
    return AreAlike(a, b) &&
           (!trusts_routes_ || InOneSubnet(a, b) || (HasRoute(a, b) && HasRoute(b, a)));
  }

  // A GPU's one card may have been paired with a port of another fabric, since InfiniBand's mostly
  // share one prefix, or with a port that has gone down since.
  CardPairs SparesFor(const CardPairs& near, const CardPairs& straight) const {
    if (near.size() == straight.size()) return {};
    const auto is_new = [&](int from, int to) {
      return std::ranges::count(near, std::pair(from, to)) == 0;
    };
    const CardPairs others = Spread([&](int from, int to) {
      return IsNear(parent_, from) && IsNear(child_, to) && Reaches(from, to) && is_new(from, to);
    });
    return others.empty() ? Only(straight, is_new) : others;
  }

  // Returns pairs that keep to one rail. A card whose partner is down stays idle.
  CardPairs Straight() const {
    const auto neighbours = [&](int from, int to) {
      return Reaches(from, to) && InOneSubnet(parent_.cards(from), child_.cards(to));
    };
    const auto like_hosts = [&](int from, int to) {
      return parent_.cards(from).slots() == child_.cards(to).slots();
    };
    const auto same_slot = [&](int from, int to) {
      return Reaches(from, to) && like_hosts(from, to) &&
             parent_.cards(from).slot() == child_.cards(to).slot();
    };
    CardPairs pairs;
    const auto add = [&](const Fits& fits) {
      const CardPairs more = Spread([&](int from, int to) {
        return fits(from, to) && std::ranges::none_of(pairs, [&](const auto& pair) {
                 return pair.first == from || pair.second == to;
               });
      });
      pairs.insert(pairs.end(), more.begin(), more.end());
    };
    add([&](int from, int to) { return neighbours(from, to) && same_slot(from, to); });
    add(neighbours);
    add(same_slot);
    add([&](int from, int to) { return Reaches(from, to) && !like_hosts(from, to); });
    if (pairs.empty()) add([&](int from, int to) { return Reaches(from, to); });
    return pairs;
  }

  CardPairs Spread(const Fits& fits) const {
    return SpreadCards(parent_.cards_size(), child_.cards_size(), fits);
  }

  static CardPairs Only(CardPairs pairs, const Fits& fits) {
    std::erase_if(pairs, [&](const auto& pair) { return !fits(pair.first, pair.second); });
    return pairs;
  }

  std::vector<net::RdmaRail> Named(CardPairs pairs) const {
    pairs.resize(std::min<size_t>(pairs.size(), net::kMaxFlows));
    std::vector<net::RdmaRail> rails;
    for (const auto& [from, to] : pairs)
      rails.push_back({parent_.cards(from).name(), child_.cards(to).name()});
    return rails;
  }

  const proto::DataAddress& parent_;
  const proto::DataAddress& child_;
  bool trusts_routes_ = true;
};

}  // namespace

bool InOneSubnet(const Card& a, const Card& b) {
  return net::InRange(a.ip(), b.ip(), std::max(a.prefix_bits(), b.prefix_bits()));
}

CardPairs SpreadCards(int parents, int children, const std::function<bool(int, int)>& fits) {
  parents = std::min<int>(parents, net::kMaxFlows);
  children = std::min<int>(children, net::kMaxFlows);
  CardPairs fitting;
  for (int from = 0; from < parents; ++from) {
    for (int to = 0; to < children; ++to) {
      if (fits(from, to)) fitting.emplace_back(from, to);
    }
  }
  CardPairs pairs;
  std::vector<int> parent_pairs(parents);
  std::vector<int> child_pairs(children);
  // Pairs first join cards that have none, then those that have one, and so on.
  for (int taken = 0; taken < std::max(parents, children); ++taken) {
    for (const auto& [from, to] : fitting) {
      const auto [fewer, more] = std::minmax(parent_pairs[from], child_pairs[to]);
      if (fewer > 0 || more > taken || pairs.size() == net::kMaxFlows) continue;
      pairs.emplace_back(from, to);
      ++parent_pairs[from];
      ++child_pairs[to];
    }
  }
  return pairs;
}

RdmaRails PairRdmaCards(const proto::DataAddress& parent, const proto::DataAddress& child) {
  return RdmaPairing(parent, child).Choose();
}

}  // namespace banyan::scheduler
