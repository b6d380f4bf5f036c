#include "net/io/site_network.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace banyan::net {
namespace {

std::string_view ValueOf(const char* variable) {
  const char* const value = std::getenv(variable);
  return absl::StripAsciiWhitespace(value == nullptr ? "" : value);
}

// A Pattern has NCCL's syntax: a list of prefixes, of whole names after "=", and of what to avoid
// after "^". The other two variables have whole names only.
class Pattern {
 public:
  explicit Pattern(const SiteNetwork::Variable& variable) {
    std::string_view text = variable.value;
    avoids_ = absl::ConsumePrefix(&text, "^");
    whole_ = absl::ConsumePrefix(&text, "=") || !variable.name.starts_with("NCCL");
    words_ = absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty());
  }

  bool avoids() const { return avoids_; }
  bool NamesOnlyLoopback() const { return !avoids_ && words_ == std::vector<std::string>{"lo"}; }
  bool Allows(const Interface& card) const {
    return avoids_ != std::ranges::any_of(words_, [&](const std::string& word) {
             return whole_ ? card.name == word : card.name.starts_with(word);
           });
  }
  // Returns the cards that the words name, or none unless every word is the whole name of a card.
  std::vector<Interface> Listed(const std::vector<Interface>& cards) const {
    std::vector<Interface> listed;
    for (const std::string& word : words_) {
      const auto card = std::ranges::find(cards, word, &Interface::name);
      if (card == cards.end()) return {};
      if (std::ranges::count(listed, word, &Interface::name) == 0) listed.push_back(*card);
    }
    return listed;
  }

 private:
  bool avoids_;
  bool whole_;
  std::vector<std::string> words_;
};

}  // namespace

SiteNetwork SiteNetwork::FromEnvironment() {
  SiteNetwork site;
  for (const char* name : {"NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "DMLC_INTERFACE"}) {
    if (!ValueOf(name).empty()) site.variables.push_back({name, std::string(ValueOf(name))});
  }
  if (const std::string_view family = ValueOf("NCCL_SOCKET_FAMILY"); family.starts_with("AF_INET"))
    site.prefers_v4 = family == "AF_INET";
  return site;
}

std::optional<SiteNetwork::Match> SiteNetwork::Choose(std::vector<Interface> usable,
                                                      const std::string& route_ip) const {
  const bool v4 = prefers_v4.value_or(IsV4(route_ip));
  std::ranges::stable_sort(usable, std::greater(), [&](const Interface& each) {
    return std::tuple(each.speed, IsV4(each.ip) == v4, each.ip == route_ip);
  });
  const auto route = std::ranges::find(usable, route_ip, &Interface::ip);
  std::optional<Match> unmatched;
  for (const Variable& variable : variables) {
    const Pattern pattern(variable);
    // Avoiding other cards names no network, and loopback is meant for a job on one host.
    if (pattern.NamesOnlyLoopback() ||
        (pattern.avoids() && (route == usable.end() || pattern.Allows(*route))))
      continue;
    std::vector<Interface> allowed = usable;
    std::erase_if(allowed, [&](const Interface& each) { return !pattern.Allows(each); });
    const std::string said = variable.name + "=" + variable.value;
    if (allowed.empty()) {
      if (!unmatched) unmatched = {said, {}};
      continue;
    }
    // Prefixes often cover the management card too, so of theirs only the fastest is taken.
    const std::vector<Interface> listed = pattern.Listed(allowed);
    return Match{said, listed.empty() ? std::vector{allowed.front()} : listed};
  }
  return unmatched;
}

}  // namespace banyan::net
