#include "planning/discovery/pairing.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/random.h"

namespace banyan::planning {
namespace {

constexpr size_t kLooksForEachHost = 64;

}  // namespace

std::vector<uint32_t> SeededOrder::Of(size_t count) {
  std::vector<uint32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  Shuffle(values);
  return values;
}

void SeededOrder::Shuffle(std::span<uint32_t> values) {
  for (size_t left = values.size(); left > 1; --left)
    std::swap(values[left - 1], values[RandomBits(seed_, drawn_++) % left]);
}

Pairing::Pairing(std::vector<std::vector<uint32_t>> groups, uint32_t degree, SeededOrder& order)
    : degree_(degree), order_(order), senders_(groups), receivers_(std::move(groups)) {
  for (uint32_t group = 0; group < senders_.size(); ++group) {
    order.Shuffle(senders_[group]);
    order.Shuffle(receivers_[group]);
    for (const uint32_t host : senders_[group]) {
      group_of_.resize(std::max<size_t>(group_of_.size(), host + 1));
      group_of_[host] = group;
    }
  }
  sent_.resize(group_of_.size());
  received_.resize(group_of_.size());
}

bool Pairing::Add(uint32_t from, uint32_t to) {
  if (from == to || sent_[from] == degree_ || received_[to] == degree_) return false;
  ++sent_[from];
  ++received_[to];
  probes_.push_back({from, to});
  return true;
}

bool Pairing::AddOneWay(uint32_t group, uint32_t other) {
  std::vector<uint32_t>& from = senders_[group];
  std::vector<uint32_t>& to = receivers_[other];
  while (!from.empty() && sent_[from.back()] == degree_) from.pop_back();
  while (!to.empty() && received_[to.back()] == degree_) to.pop_back();
  return !from.empty() && !to.empty() && Add(from.back(), to.back());
}

bool Pairing::AddBetween(uint32_t group, uint32_t other) {
  return AddOneWay(group, other) || AddOneWay(other, group);
}

void Pairing::AddWanted(Wanted wanted) {
  const std::vector<uint32_t> groups = order_.Of(senders_.size());
  const size_t count = groups.size();
  size_t looks = kLooksForEachHost * group_of_.size();
  for (size_t shift = 1; 2 * shift <= count && looks >= count; ++shift, looks -= count) {
    // Half a turn meets each pair twice.
    for (size_t index = 0; index < (2 * shift == count ? shift : count); ++index) {
      const uint32_t other = groups[(index + shift) % count];
      if (wanted(groups[index], other)) AddBetween(groups[index], other);
    }
  }
}

void Pairing::AddLoad() {
  std::vector<uint32_t> free = order_.Of(group_of_.size());
  std::erase_if(free, [&](uint32_t host) { return received_[host] > 0; });
  for (const uint32_t host : order_.Of(group_of_.size())) {
    if (sent_[host] > 0) continue;
    const auto far = std::find_if(free.rbegin(), free.rend(), [&](uint32_t other) {
      return senders_.size() == 1 ? other != host : group_of_[other] != group_of_[host];
    });
    if (far != free.rend() && Add(host, *far)) free.erase(std::next(far).base());
  }
}

}  // namespace banyan::planning
