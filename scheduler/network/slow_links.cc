#include "scheduler/network/slow_links.h"

#include <algorithm>
#include <map>
#include <set>

namespace banyan::scheduler {
namespace {

// A link counts as full above this part of its capacity. One that is derated has been measured, so
// less must be missing.
constexpr double kFull = 0.8;
constexpr double kFullWhenDerated = 0.9;
// A hop has crossed a link freely if it put at least kComparable of the stalled hop's bytes on it,
// and stalled for less than kHardlyStalled of that hop's time.
constexpr double kComparable = 0.5;
constexpr double kHardlyStalled = 0.25;

struct Crossing {
  size_t hop;
  double bytes;
};
struct LinkTraffic {
  std::vector<Crossing> crossings;
  double bytes = 0;

  Rate Over(absl::Duration time) const { return Rate::OfPayload(bytes, time); }
};
using Crossings = std::map<planning::ResourceId, LinkTraffic>;

// Returns no link where the hop's stall needs no explaining.
std::vector<planning::ResourceId> SuspectsOf(const planning::Network& network,
                                             std::span<const HopTraffic> hops,
                                             const HopTraffic& hop, const Crossings& crossings) {
  // Acknowledgements wait in the queue of a slow link too, so its other direction counts as well.
  const auto is_known_slow = [&](planning::ResourceId link) {
    return network.IsDerated(link) || network.IsDerated(planning::Reverse(link));
  };
  const planning::Usage path = network.PathBetween(hop.from, hop.to);
  const bool explained = std::ranges::any_of(path, is_known_slow, &planning::Use::resource);
  std::vector<planning::ResourceId> suspects;
  for (const auto [link, copies] : path) {
    const LinkTraffic& others = crossings.at(link);
    const double full = network.IsDerated(link) ? kFullWhenDerated : kFull;
    if (others.Over(hop.stalled) >= network.capacities()[link] * full) return {};
    const auto is_free = [&](const Crossing& other) {
      return other.bytes >= hop.bytes * copies * kComparable &&
             hops[other.hop].stalled < hop.stalled * kHardlyStalled;
    };
    if ((!explained || is_known_slow(link)) && std::ranges::none_of(others.crossings, is_free))
      suspects.push_back(link);
  }
  return suspects;
}

}  // namespace

std::vector<SlowLink> FindSlowLinks(const planning::Network& network,
                                    std::span<const HopTraffic> hops) {
  Crossings crossings;
  for (size_t index = 0; index < hops.size(); ++index) {
    for (const auto [link, copies] : network.PathBetween(hops[index].from, hops[index].to)) {
      crossings[link].crossings.push_back({index, hops[index].bytes * copies});
      crossings[link].bytes += hops[index].bytes * copies;
    }
  }
  std::map<planning::ResourceId, std::set<size_t>> explains;
  for (size_t index = 0; index < hops.size(); ++index) {
    // A hop that delivers nothing at all is broken, and its job regroups.
    if (hops[index].stalled < kMinStall || hops[index].bytes <= 0) continue;
    for (const planning::ResourceId link : SuspectsOf(network, hops, hops[index], crossings))
      explains[link].insert(index);
  }
  std::vector<SlowLink> slow;
  while (!explains.empty()) {
    const std::set<size_t> explained = std::ranges::max_element(explains, {}, [](const auto& each) {
                                         return each.second.size();
                                       })->second;
    const size_t longest =
        std::ranges::max(explained, {}, [&](size_t index) { return hops[index].stalled; });
    const size_t suspects = std::ranges::count(
        explains, explained, &std::pair<const planning::ResourceId, std::set<size_t>>::second);
    for (auto& [link, stalled] : explains) {
      if (stalled == explained)
        slow.push_back({link, crossings.at(link).Over(hops[longest].stalled), longest, suspects});
      std::erase_if(stalled, [&](size_t index) { return explained.contains(index); });
    }
    std::erase_if(explains, [](const auto& each) { return each.second.empty(); });
  }
  return slow;
}

std::vector<planning::ResourceId> SharedHashedLinks(const planning::Network& network,
                                                    std::span<const HopTraffic> hops) {
  std::map<planning::ResourceId, size_t> crossings;
  size_t most = 0;
  for (const HopTraffic& hop : hops) {
    for (const auto [link, copies] : network.PathBetween(hop.from, hop.to)) {
      if (copies < 1) most = std::max(most, ++crossings[link]);
    }
  }
  std::vector<planning::ResourceId> links;
  for (const auto [link, count] : crossings) {
    if (count == most) links.push_back(link);
  }
  return links;
}

}  // namespace banyan::scheduler
