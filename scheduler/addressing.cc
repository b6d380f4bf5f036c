#include "scheduler/addressing.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "base/status.h"
#include "net/io/address.h"

namespace banyan::scheduler {
namespace {

using Card = proto::DataAddress::Card;

// Gives each card of either end one rail at least, to a card that `fits`, and spreads them evenly.
template <typename Fits>
std::vector<net::Rail> PairCards(const proto::DataAddress& parent, const proto::DataAddress& child,
                                 uint32_t engine, Fits fits) {
  const int parents = std::min<int>(parent.cards_size(), net::kMaxFlows);
  const int children = std::min<int>(child.cards_size(), net::kMaxFlows);
  std::vector<net::Rail> rails;
  std::vector<int> parent_rails(parents);
  std::vector<int> child_rails(children);
  // Rails first join cards that have none, then those that have one, and so on.
  for (int taken = 0; taken < std::max(parents, children); ++taken) {
    for (int from = 0; from < parents; ++from) {
      for (int to = 0; to < children && rails.size() < net::kMaxFlows; ++to) {
        const auto [fewer, more] = std::minmax(parent_rails[from], child_rails[to]);
        const Card& card = child.cards(to);
        if (fewer > 0 || more > taken || !fits(parent.cards(from), card) ||
            std::cmp_greater_equal(engine, card.ports_size()))
          continue;
        rails.push_back({parent.cards(from).ip(), card.ip(),
                         static_cast<uint16_t>(card.ports(static_cast<int>(engine)))});
        ++parent_rails[from];
        ++child_rails[to];
      }
    }
  }
  return rails;
}

// Where some cards share a subnet, the subnets are taken to be separate networks. Where none does,
// they are taken to be routed, with every host's cards in the same order.
absl::StatusOr<std::vector<net::Rail>> ChooseRails(const HopEnd& parent, const HopEnd& child,
                                                   uint32_t engine) {
  for (const HopEnd* end : {&parent, &child}) {
    const proto::DataAddress& address = end->registration.address();
    if (!address.cards().empty()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(end->label, " has no RDMA: ", address.why_no_cards()));
  }
  const proto::DataAddress& from = parent.registration.address();
  const proto::DataAddress& to = child.registration.address();
  const auto alike = [](const Card& a, const Card& b) {
    return a.infiniband() == b.infiniband() && net::InRange(a.ip(), b.ip(), 0);
  };
  std::vector<net::Rail> rails = PairCards(from, to, engine, [&](const Card& a, const Card& b) {
    return alike(a, b) && net::InRange(a.ip(), b.ip(), a.prefix_bits());
  });
  if (rails.empty()) rails = PairCards(from, to, engine, alike);
  if (!rails.empty()) return rails;
  return absl::FailedPreconditionError(absl::StrCat(
      "the RDMA cards of ", parent.label, " and ", child.label,
      " do not match: one has InfiniBand and the other RoCE, or one IPv4 and the other IPv6"));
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

absl::StatusOr<net::DialTarget> ChooseHop(const HopEnd& parent, const HopEnd& child,
                                          net::TransportChoice transport, uint32_t stripe) {
  net::DialTarget target{.rdma_only = transport == net::TransportChoice::kRdma,
                         .engine = stripe % EnginesOf(child.registration)};
  BANYAN_ASSIGN_OR_RETURN(const std::string host, HopHost(parent.registration, child.registration));
  const proto::DataAddress& to = child.registration.address();
  target.address = net::JoinHostPort(host, to.port());
  if (transport == net::TransportChoice::kTcp) return target;
  if (!target.rdma_only && parent.registration.node() == child.registration.node() &&
      !to.local_names().empty()) {
    target.local_name = to.local_names(static_cast<int>(target.engine));
  }
  if (to.has_tls() && !target.rdma_only) {
    target.why_tcp = "RDMA is not encrypted, so under TLS it takes --transport rdma";
    return target;
  }
  absl::StatusOr<std::vector<net::Rail>> rails = ChooseRails(parent, child, target.engine);
  if (rails.ok()) {
    target.rails = *std::move(rails);
  } else if (target.rdma_only) {
    return WithContext(rails.status(), "--transport rdma");
  } else if (!to.cards().empty() || !parent.registration.address().cards().empty()) {
    target.why_tcp = rails.status().message();
  }
  return target;
}

}  // namespace banyan::scheduler
