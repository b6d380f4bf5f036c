#include "scheduler/addressing.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>
#include <vector>

#include "base/status.h"
#include "net/io/address.h"
#include "scheduler/card_pairing.h"

namespace banyan::scheduler {
namespace {

using Card = proto::DataAddress::Card;

using Cards = std::vector<WiredCard>;
using Fits = std::function<bool(const WiredCard&, const WiredCard&)>;

std::vector<net::Rail> PairCards(const Cards& parent, const Cards& child, const Fits& fits) {
  std::vector<net::Rail> rails;
  for (const auto& [from, to] : SpreadCards(
           static_cast<int>(parent.size()), static_cast<int>(child.size()), [&](int a, int b) {
             return !child[b].card.ports().empty() && fits(parent[a], child[b]);
           })) {
    const Card& card = child[to].card;
    rails.push_back({parent[from].card.ip(), card.ip(), static_cast<uint16_t>(card.ports(0))});
  }
  return rails;
}

absl::StatusOr<RdmaRails> ChooseRails(const HopEnd& parent, const HopEnd& child) {
  for (const HopEnd* end : {&parent, &child}) {
    const proto::DataAddress& address = end->registration.address();
    if (!address.cards().empty()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(end->label, " has no RDMA: ", address.why_no_cards()));
  }
  RdmaRails found = PairRdmaCards(parent.registration.address(), child.registration.address());
  if (!found.rails.empty()) return found;
  return absl::FailedPreconditionError(absl::StrCat(
      "the RDMA cards of ", parent.label, " and ", child.label,
      " do not match: one has InfiniBand and the other RoCE, or one IPv4 and the other IPv6"));
}

// An end with one address has one card, of which only that address may be known.
Cards TcpCardsToward(const Fabric& fabric, const HopEnd& end, const HopEnd& other,
                     const std::string& host) {
  const proto::DataAddress& address = end.registration.address();
  if (end.cards.empty()) {
    const auto own = std::ranges::find(address.tcp_cards(), host, &Card::ip);
    WiredCard only{own != address.tcp_cards().end() ? *own : Card()};
    only.card.set_ip(host);
    only.card.clear_ports();
    only.card.add_ports(address.port());
    return {only};
  }
  const std::set<std::string> first_hops =
      fabric.FirstHops(end.registration.node(), other.registration.node());
  Cards cards(end.cards.begin(), end.cards.end());
  std::erase_if(cards, [&](const WiredCard& each) {
    return !each.leads_to.empty() && !first_hops.contains(each.leads_to);
  });
  return cards;
}

// Cards pair by their subnets, or else by their switches, or else in order.
std::vector<net::Rail> ChooseTcpRails(const Fabric& fabric, const HopEnd& parent,
                                      const HopEnd& child, const std::string& host) {
  if ((parent.cards.empty() && child.cards.empty()) ||
      parent.registration.node() == child.registration.node())
    return {};
  const Cards from = TcpCardsToward(fabric, parent, child, parent.registration.address().host());
  const Cards to = TcpCardsToward(fabric, child, parent, host);
  const auto by_subnet = [](const WiredCard& a, const WiredCard& b) {
    return a.card.prefix_bits() + b.card.prefix_bits() > 0 && InOneSubnet(a.card, b.card);
  };
  const auto by_switch = [](const WiredCard& a, const WiredCard& b) {
    return !a.leads_to.empty() && a.leads_to == b.leads_to;
  };
  std::vector<net::Rail> rails = PairCards(from, to, by_subnet);
  if (rails.empty()) rails = PairCards(from, to, by_switch);
  if (rails.empty()) rails = PairCards(from, to, [](const auto&, const auto&) { return true; });
  // Every host may have the same address on some interface of its own.
  std::erase_if(rails, [&](const net::Rail& rail) {
    return std::ranges::count(parent.registration.address().tcp_cards(), rail.to_ip, &Card::ip) > 0;
  });
  for (net::Rail& rail : rails) {
    if (parent.cards.empty()) rail.from_ip.clear();
  }
  return rails;
}

}  // namespace

uint32_t EnginesOf(const proto::Registration& member) {
  return std::clamp<uint32_t>(member.address().local_names_size(), 1, net::kMaxEngines);
}

absl::StatusOr<std::string> HopHost(const proto::Registration& dialer,
                                    const proto::Registration& listener) {
  const proto::DataAddress& from = dialer.address();
  const proto::DataAddress& to = listener.address();
  const bool same_machine = from.beside_scheduler() && to.beside_scheduler();
  if (!to.host_only() || same_machine) return to.host();
  if (to.any_interface()) {
    // The dialer has reached the scheduler at this address, so it reaches the scheduler's machine.
    if (to.beside_scheduler()) return from.scheduler_host();
    if (!to.outside_host().empty()) return to.outside_host();
  }
  if (dialer.node() == listener.node()) return to.host();
  return absl::FailedPreconditionError(absl::StrCat(
      "it takes data only at ", to.host(),
      ", which other machines cannot reach; start it with "
      "--interface or --listen on the cluster's network, and with BANYAN_TOKEN or --insecure"));
}

absl::StatusOr<net::DialTarget> ChooseHop(const Fabric& fabric, const HopEnd& parent,
                                          const HopEnd& child, net::TransportChoice transport,
                                          uint32_t stripe) {
  net::DialTarget target{.rdma_only = transport == net::TransportChoice::kRdma,
                         .engine = stripe % EnginesOf(child.registration)};
  BANYAN_ASSIGN_OR_RETURN(const std::string host, HopHost(parent.registration, child.registration));
  const proto::DataAddress& to = child.registration.address();
  target.address = net::JoinHostPort(host, to.port());
  target.tcp_rails = ChooseTcpRails(fabric, parent, child, host);
  // A neighbour's datagrams must take the link that joins the two.
  if (const auto direct =
          std::ranges::find(child.cards, parent.registration.node(), &WiredCard::leads_to);
      direct != child.cards.end() && !direct->card.ports().empty())
    target.address = net::JoinHostPort(direct->card.ip(), direct->card.ports(0));
  if (transport == net::TransportChoice::kTcp) return target;
  if (!target.rdma_only && parent.registration.node() == child.registration.node() &&
      !to.local_names().empty()) {
    target.local_name = to.local_names(static_cast<int>(target.engine));
  }
  if (to.has_tls() && !target.rdma_only) {
    target.why_tcp = "RDMA is not encrypted, so under TLS it takes --transport rdma";
    return target;
  }
  absl::StatusOr<RdmaRails> rails = ChooseRails(parent, child);
  if (rails.ok()) {
    target.rails = std::move(rails->rails);
    target.spare_rails = std::move(rails->spare_rails);
  } else if (target.rdma_only) {
    return WithContext(rails.status(), "--transport rdma");
  } else if (!to.cards().empty() || !parent.registration.address().cards().empty()) {
    target.why_tcp = rails.status().message();
  }
  return target;
}

}  // namespace banyan::scheduler
