#include "net/io/listen_options.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::net {
namespace {

absl::StatusOr<HostPort> ParseFlag(std::string_view flag, const std::string& text) {
  if (text.empty()) return HostPort();
  absl::StatusOr<HostPort> parsed = ParseHostPort(text);
  if (!parsed.ok()) return WithContext(parsed.status(), flag);
  return parsed;
}

std::string WildcardLike(const std::string& ip) { return IsV4(ip) ? "0.0.0.0" : "::"; }

// Many systems map a host's own name to loopback, while other hosts know it by its real address.
bool IsOwnNameOnLoopback(const std::string& host, const std::string& ip) {
  const auto label = [](const std::string& name) { return name.substr(0, name.find('.')); };
  return IsLoopback(ip) && BytesOfIp(host).empty() && label(host) != "localhost" &&
         (ip == "127.0.1.1" || label(host) == label(HostName()));
}

bool IsOwn(const std::vector<Interface>& interfaces, const std::string& ip) {
  return IsLoopback(ip) || std::ranges::count(interfaces, ip, &Interface::ip) > 0;
}

bool IsHostOnly(const std::vector<Interface>& interfaces, const std::string& ip) {
  const auto interface = std::ranges::find(interfaces, ip, &Interface::ip);
  return IsLoopback(ip) || (interface != interfaces.end() && interface->is_container_bridge());
}

absl::StatusOr<std::vector<Interface>> NamedCards(const std::vector<Interface>& interfaces,
                                                  std::string_view list) {
  std::vector<Interface> cards;
  for (const std::string_view name :
       absl::StrSplit(list, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    BANYAN_ASSIGN_OR_RETURN(Interface card, FindInterface(interfaces, name));
    if (std::ranges::count(cards, card.ip, &Interface::ip) == 0) cards.push_back(std::move(card));
  }
  if (cards.empty() && !list.empty()) return Invalid("it names no card");
  if (cards.size() > kMaxTcpCards) return Invalid("it takes at most ", kMaxTcpCards, " cards");
  return cards;
}

// Returns one address of each card, in the family of `own`, and in the order of their networks.
std::vector<Interface> AllCards(const std::vector<Interface>& interfaces, const Interface& own) {
  std::vector<Interface> cards = {own};
  for (const Interface& each : interfaces) {
    if (cards.size() < kMaxTcpCards && !IsHostOnly(interfaces, each.ip) &&
        InRange(each.ip, own.ip, 0) && std::ranges::count(cards, each.name, &Interface::name) == 0)
      cards.push_back(each);
  }
  std::ranges::sort(cards, {}, [](const Interface& card) { return BytesOfIp(card.ip); });
  return cards;
}

// Fills in as much of the two hosts as the flags give.
absl::StatusOr<ListenChoice> FromFlags(const ListenOptions& options, bool may_expose,
                                       const std::vector<Interface>& interfaces) {
  ListenChoice choice;
  BANYAN_ASSIGN_OR_RETURN(choice.bind, ParseFlag("--listen", options.listen));
  BANYAN_ASSIGN_OR_RETURN(choice.advertise, ParseFlag("--advertise", options.advertise));
  std::string& bind = choice.bind.host;
  std::string& advertise = choice.advertise.host;
  if (IsWildcard(advertise)) return Invalid("--advertise needs an address that others can dial");
  if (!bind.empty()) {
    const absl::StatusOr<std::vector<std::string>> ips = Resolve(bind);
    if (!ips.ok()) return Invalid("--listen: ", ips.status().message());
    bind = may_expose && IsOwnNameOnLoopback(bind, ips->front()) ? "0.0.0.0" : ips->front();
  }
  std::string own = IsWildcard(bind) ? "" : bind;
  absl::StatusOr<std::vector<Interface>> cards = NamedCards(interfaces, options.interface);
  if (!cards.ok()) return WithContext(cards.status(), "--interface");
  if (cards->size() > 1) {
    if (!own.empty() || !advertise.empty() || choice.advertise.port != 0) {
      return Invalid(
          "--interface names several cards, and --listen or --advertise one address; give --listen "
          "only a port, as in :7500, and no --advertise");
    }
    if (std::ranges::any_of(*cards, IsLoopback, &Interface::ip))
      return Invalid("--interface names loopback beside other cards");
    choice.cards = *cards;
  }
  if (own.empty() && !cards->empty()) own = cards->front().ip;
  if (bind.empty()) bind = own;
  if (bind.empty() && !advertise.empty()) {
    // A name or a translated address may lead to any interface.
    bind = IsOwn(interfaces, advertise) ? advertise : WildcardLike(advertise);
  }
  if (advertise.empty()) advertise = own;
  choice.host_only = IsLoopback(advertise);
  return choice;
}

std::string Describe(const Interface& card) { return absl::StrCat(card.name, " (", card.ip, ")"); }

void CompleteFromSite(const SiteNetwork& site, const SchedulerRoute& route,
                      std::vector<Interface> interfaces, ListenChoice& choice) {
  std::erase_if(interfaces, [](const Interface& each) {
    return IsLoopback(each.ip) || each.is_container_bridge();
  });
  std::optional<SiteNetwork::Match> match = site.Choose(interfaces, route.source_ip);
  if (!match) return;
  std::vector<Interface>& cards = match->cards;
  if (cards.empty()) {
    choice.ignored = Printable(match->variable) +
                     " matches no card of this host, so data takes the scheduler's network";
    return;
  }
  cards.resize(std::min(cards.size(), choice.advertise.port == 0 ? kMaxTcpCards : 1));
  const auto describe = [](std::string* out, const Interface& card) { *out += Describe(card); };
  choice.chosen_by = absl::StrCat("data takes ", absl::StrJoin(cards, ", ", describe), ", for ",
                                  Printable(match->variable));
  choice.advertise.host = cards.front().ip;
  if (choice.bind.host.empty()) choice.bind.host = cards.front().ip;
  if (cards.size() > 1) choice.cards = std::move(cards);
}

std::string DescribeFaster(const std::vector<Interface>& interfaces, const Interface& own) {
  Interface best = own;
  for (const Interface& each : interfaces) {
    if (!IsHostOnly(interfaces, each.ip) && each.speed > best.speed) best = each;
  }
  if (own.speed == Rate() || best.speed < own.speed * 2) return "";
  return absl::StrCat("data takes ", Describe(own), " at ", FormatRate(own.speed), ", while ",
                      Describe(best), " has ", FormatRate(best.speed),
                      "; if that reaches the other hosts, set BANYAN_INTERFACE=", best.name);
}

void CompleteFromRoute(const SchedulerRoute& route, bool may_expose,
                       const std::vector<Interface>& interfaces, ListenChoice& choice) {
  choice.advertise.host = route.source_ip;
  choice.host_only = IsHostOnly(interfaces, route.source_ip);
  if (choice.bind.host.empty()) {
    // Peers on other machines may join this scheduler, and they cannot use the route's address.
    const bool needs_more = choice.host_only && !route.scheduler_is_loopback_only && may_expose;
    choice.bind.host = needs_more ? WildcardLike(route.source_ip) : route.source_ip;
  }
  const auto outside = std::ranges::find_if(
      interfaces, [&](const Interface& each) { return !IsHostOnly(interfaces, each.ip); });
  if (choice.host_only && outside != interfaces.end()) choice.outside_host = outside->ip;
}

// Completes the choice where the flags have not named a network.
void Complete(const ListenOptions& options, const SchedulerRoute& route, bool has_token,
              const std::vector<Interface>& interfaces, ListenChoice& choice) {
  const bool may_expose = has_token || options.insecure;
  if (may_expose && !route.scheduler_is_loopback_only)
    CompleteFromSite(options.site, route, interfaces, choice);
  if (choice.advertise.host.empty()) CompleteFromRoute(route, may_expose, interfaces, choice);
  const auto own = std::ranges::find(interfaces, choice.advertise.host, &Interface::ip);
  if (choice.host_only || own == interfaces.end() || !choice.cards.empty()) return;
  if (route.has_rails && has_token && choice.advertise.port == 0) {
    choice.cards = AllCards(interfaces, *own);
    choice.cards_offered = true;
  } else {
    choice.faster = DescribeFaster(interfaces, *own);
  }
}

}  // namespace

absl::StatusOr<std::optional<ListenChoice>> ChooseListen(
    const ListenOptions& options, bool has_token, const std::vector<Interface>& interfaces,
    const std::optional<SchedulerRoute>& route) {
  const bool may_expose = has_token || options.insecure;
  BANYAN_ASSIGN_OR_RETURN(ListenChoice choice, FromFlags(options, may_expose, interfaces));
  if (choice.advertise.host.empty() && route)
    Complete(options, *route, has_token, interfaces, choice);
  // The wildcard of IPv6 takes both families.
  if (IsWildcard(choice.bind.host) && !IsV4(choice.advertise.host)) choice.bind.host = "::";
  if (!choice.bind.host.empty() && !IsLoopback(choice.bind.host) && !may_expose) {
    return Invalid("refusing to listen on ", choice.bind.host,
                   " without a token of 16 or more characters: set BANYAN_TOKEN to the cluster's "
                   "shared secret, or pass "
                   "--insecure to let in anyone who can reach this address");
  }
  if (choice.advertise.host.empty()) return std::nullopt;
  const auto own = std::ranges::find(interfaces, choice.advertise.host, &Interface::ip);
  if (choice.cards.empty() && !choice.host_only && choice.advertise.port == 0 &&
      own != interfaces.end() && (IsWildcard(choice.bind.host) || choice.bind.host == own->ip))
    choice.cards = {*own};
  return choice;
}

}  // namespace banyan::net
