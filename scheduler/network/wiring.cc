#include "scheduler/network/wiring.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "net/io/address.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/tiers.h"

namespace banyan::scheduler {
namespace {

bool SharesSubnet(const proto::DataAddress::Card& card, const std::string& node,
                  const MembersByNode& members) {
  const auto found = members.find(node);
  if (found == members.end() || card.prefix_bits() == 0) return false;
  const proto::DataAddress& address = found->second.front()->registration.address();
  return std::ranges::any_of(address.tcp_cards(), [&](const proto::DataAddress::Card& other) {
    return net::InRange(card.ip(), other.ip(), card.prefix_bits());
  });
}

// Among equals, the card that reaches the scheduler is dropped first, as the likeliest to be for
// management alone.
void KeepFastest(std::vector<WiredCard>& cards, size_t count, const std::string& own_ip) {
  const auto worth = [&](const WiredCard& each) {
    return std::tuple(!each.leads_to.empty(), each.card.speed_bps(), each.card.ip() != own_ip);
  };
  while (cards.size() > count) cards.erase(std::ranges::min_element(cards, {}, worth));
}

std::vector<WiredCard> CardsOf(const proto::DataAddress& address,
                               std::vector<std::string> neighbours, const MembersByNode& members) {
  const size_t links = neighbours.size();
  if (address.tcp_cards_size() < 2 ||
      (address.tcp_cards_offered() &&
       (links < 2 || std::cmp_less(address.tcp_cards_size(), links))))
    return {};
  std::vector<WiredCard> cards;
  for (const proto::DataAddress::Card& card : address.tcp_cards()) cards.push_back({card});
  if (links < 2) return cards;
  for (WiredCard& each : cards) {
    const auto is_near = [&](const std::string& node) {
      return SharesSubnet(each.card, node, members);
    };
    if (std::ranges::count_if(neighbours, is_near) != 1) continue;
    const auto near = std::ranges::find_if(neighbours, is_near);
    each.leads_to = *near;
    neighbours.erase(near);
  }
  if (address.tcp_cards_offered()) KeepFastest(cards, links, address.host());
  if (cards.size() != links) return cards;
  auto next = neighbours.begin();
  for (WiredCard& each : cards) {
    if (each.leads_to.empty()) each.leads_to = *next++;
  }
  return cards;
}

}  // namespace

void Wiring::SetFile(const planning::Topology& file) {
  neighbours_.clear();
  const planning::Neighbours neighbours = planning::NeighboursIn(file);
  for (planning::NodeId node = 0; node < neighbours.size(); ++node) {
    if (file.IsSwitch(node) || neighbours[node].size() < 2) continue;
    for (const planning::NodeId other : neighbours[node])
      neighbours_[file.name(node)].push_back(file.name(other));
  }
  for (const PeerPtr& member : members_ | std::views::values | std::views::join) Wire(*member);
}

void Wiring::Add(Peer& member) const {
  Wire(member);
  if (member.role() != proto::ROLE_RELAY) return;
  for (const auto& [node, neighbours] : neighbours_) {
    const auto others = members_.find(node);
    if (others == members_.end() || std::ranges::count(neighbours, member.node()) == 0) continue;
    for (const PeerPtr& other : others->second) Wire(*other);
  }
}

void Wiring::Wire(Peer& member) const {
  const auto found = neighbours_.find(member.node());
  member.cards =
      CardsOf(member.registration.address(),
              found != neighbours_.end() ? found->second : std::vector<std::string>(), members_);
}

std::optional<std::string> Wiring::Note() const {
  std::vector<std::string> short_of_cards;
  for (const auto& [node, neighbours] : neighbours_) {
    const auto found = members_.find(node);
    const auto lacks = [&](const PeerPtr& member) {
      const proto::DataAddress& address = member->registration.address();
      return !address.host_only() && address.cards().empty() &&
             member->cards.size() < neighbours.size();
    };
    if (found != members_.end() && std::ranges::any_of(found->second, lacks))
      short_of_cards.push_back(node);
  }
  if (short_of_cards.empty()) return std::nullopt;
  return absl::StrCat("TCP has fewer cards on ", Quoted(planning::SortedHostlist(short_of_cards)),
                      " than the topology file has links; --interface A,B,... names them all");
}

}  // namespace banyan::scheduler
