#include "planning/discovery/clustering.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace banyan::planning {
namespace {

VoteCount CountOf(const Vote& vote) { return {vote.together ? 1 : 0, vote.together ? 0 : 1}; }

}  // namespace

Clustering::Clustering(size_t hosts, std::span<const Vote> votes)
    : group_of_(hosts), support_(hosts) {
  std::iota(group_of_.begin(), group_of_.end(), 0);
  Merge(votes);
  MoveMisfits(votes);
  absl::flat_hash_map<uint32_t, uint32_t> numbers;
  for (uint32_t host = 0; host < hosts; ++host) {
    const auto [number, added] = numbers.try_emplace(group_of_[host], groups_.size());
    if (added) groups_.emplace_back();
    group_of_[host] = number->second;
    groups_[number->second].push_back(host);
  }
  for (const Vote& vote : votes) {
    between_[std::minmax(group_of_[vote.a], group_of_[vote.b])].Add(CountOf(vote));
    if (!vote.together || group_of_[vote.a] != group_of_[vote.b]) continue;
    ++support_[vote.a];
    ++support_[vote.b];
  }
}

VoteCount Clustering::Between(uint32_t group, uint32_t other) const {
  const auto found = between_.find(std::pair<uint32_t, uint32_t>(std::minmax(group, other)));
  return found == between_.end() ? VoteCount() : found->second;
}

// Joins the pairs with the best scores first, while the votes between their groups score above 0.
void Clustering::Merge(std::span<const Vote> votes) {
  std::vector<absl::flat_hash_map<uint32_t, VoteCount>> counts(group_of_.size());
  for (const Vote& vote : votes) {
    counts[vote.a][vote.b].Add(CountOf(vote));
    counts[vote.b][vote.a].Add(CountOf(vote));
  }
  std::vector<std::tuple<int, uint32_t, uint32_t>> pairs;
  for (const Vote& vote : votes) {
    if (vote.together) pairs.emplace_back(-counts[vote.a][vote.b].score(), vote.a, vote.b);
  }
  std::ranges::sort(pairs);
  const auto find = [&](uint32_t host) {
    while (group_of_[host] != host) host = group_of_[host] = group_of_[group_of_[host]];
    return host;
  };
  for (const auto& [rank, a, b] : pairs) {
    uint32_t kept = find(a);
    uint32_t gone = find(b);
    if (kept == gone || counts[kept][gone].score() <= 0) continue;
    if (counts[kept].size() < counts[gone].size()) std::swap(kept, gone);
    group_of_[gone] = kept;
    counts[kept].erase(gone);
    for (const auto& [other, count] : std::exchange(counts[gone], {})) {
      if (other == kept) continue;
      counts[kept][other].Add(count);
      counts[other].erase(gone);
      counts[other][kept].Add(count);
    }
  }
  for (uint32_t host = 0; host < group_of_.size(); ++host) group_of_[host] = find(host);
}

// A wrong vote may have joined a host to a group before the votes against that could count.
void Clustering::MoveMisfits(std::span<const Vote> votes) {
  std::vector<std::vector<std::pair<uint32_t, VoteCount>>> of_host(group_of_.size());
  for (const Vote& vote : votes) {
    of_host[vote.a].emplace_back(vote.b, CountOf(vote));
    of_host[vote.b].emplace_back(vote.a, CountOf(vote));
  }
  auto unused = static_cast<uint32_t>(group_of_.size());
  for (uint32_t host = 0; host < group_of_.size(); ++host) {
    std::map<uint32_t, int> scores = {{unused, 0}};
    for (const auto& [other, count] : of_host[host]) scores[group_of_[other]] += count.score();
    const int own = scores[group_of_[host]];
    const auto [group, best] =
        *std::ranges::max_element(scores, {}, &std::pair<const uint32_t, int>::second);
    if (best <= own) continue;
    group_of_[host] = group;
    if (group == unused) ++unused;
  }
}

}  // namespace banyan::planning
