#include "planning/discovery/rates.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

namespace banyan::planning {
namespace {

constexpr size_t kStepsInTier = 2;
constexpr absl::Duration kRateTime = absl::Milliseconds(100);
// Switches and bonds hash a flow onto one path, and clouds cap a single flow.
constexpr uint32_t kRateFlows = 8;
// Rates within this factor of the usual one are taken to be the same, but for noise.
constexpr double kSameClass = 1.25;
// An uplink is the limit where its bursts get less than this part of what the tiers below allow.
constexpr double kSlowed = 0.85;
// A burst has its fair part of a link if it is within this factor of the mean.
constexpr double kFair = 2;
constexpr Rate kNoLimit = Rate::Gbps(1e9);

Rate MedianRate(std::vector<Rate> rates) {
  if (rates.empty()) return {};
  const auto middle = rates.begin() + std::ssize(rates) / 2;
  std::ranges::nth_element(rates, middle);
  return *middle;
}

// Links come in a few speeds, and a short burst gets a little less than all of one.
Rate Rounded(Rate rate, uint32_t links) {
  const double each = rate.bits_per_second() / links;
  const double decade = std::pow(10, std::floor(std::log10(each)));
  for (const double speed : {1.0, 2.0, 2.5, 4.0, 5.0, 8.0, 10.0}) {
    const double part = each / (speed * decade);
    if (part > 0.92 && part < 1.05) return Rate::BitsPerSecond(speed * decade * links);
  }
  return Rate::BitsPerSecond(std::round(100 * each / decade) / 100 * decade * links);
}

// Each link gets the best of its samples, since any may have been held back elsewhere. Similar
// links then get the median of all their samples, which is less noisy. A link with none gets 0.
std::vector<Rate> InClasses(const std::vector<std::vector<Rate>>& samples, uint32_t paths = 1) {
  std::vector<Rate> best;
  std::vector<uint32_t> left;
  for (uint32_t link = 0; link < samples.size(); ++link) {
    best.push_back(samples[link].empty() ? Rate() : std::ranges::max(samples[link]));
    if (!samples[link].empty()) left.push_back(link);
  }
  std::vector<Rate> rates(samples.size());
  std::ranges::sort(left, {}, [&](uint32_t link) { return best[link]; });
  while (!left.empty()) {
    const Rate usual = best[left[left.size() / 2]];
    const auto is_like = [&](Rate rate) {
      return rate * kSameClass >= usual && rate <= usual * kSameClass;
    };
    std::vector<Rate> alike;
    for (const uint32_t link : left) {
      if (is_like(best[link]))
        std::ranges::copy_if(samples[link], std::back_inserter(alike), is_like);
    }
    const Rate rate = Rounded(MedianRate(std::move(alike)), paths);
    std::erase_if(left, [&](uint32_t link) {
      if (is_like(best[link])) rates[link] = rate;
      return is_like(best[link]);
    });
  }
  return rates;
}

}  // namespace

RatePhase::RatePhase(const FabricShape& shape, uint64_t seed)
    : paths_(std::max(shape.paths, 1U)),
      racks_are_inferred_(shape.evidence == FabricShape::Evidence::kContention),
      order_(seed) {
  for (uint32_t host = 0; host < shape.rack_of.size(); ++host) {
    group_of_[0].push_back(host);
    group_of_[1].push_back(shape.rack_of[host]);
    group_of_[2].push_back(shape.pod_of[shape.rack_of[host]]);
  }
}

size_t RatePhase::CountOf(size_t tier) const {
  return tier == kTiers ? 1 : std::ranges::max(group_of_[tier]) + 1;
}

std::vector<Probe> RatePhase::Across(size_t tier, bool backward) {
  std::vector<std::vector<uint32_t>> domains(CountOf(tier + 1));
  std::vector<size_t> sizes(CountOf(tier));
  for (const uint32_t host : order_.Of(group_of_[0].size())) {
    domains[GroupOf(tier + 1, host)].push_back(host);
    ++sizes[GroupOf(tier, host)];
  }
  const std::vector<uint32_t> places = order_.Of(sizes.size());
  std::vector<Probe> probes;
  for (std::vector<uint32_t>& hosts : domains) {
    std::ranges::stable_sort(hosts, {}, [&](uint32_t host) { return places[GroupOf(tier, host)]; });
    size_t shift = 0;
    for (const uint32_t host : hosts) shift = std::max(shift, sizes[GroupOf(tier, host)]);
    for (size_t index = 0; index < hosts.size(); ++index) {
      const Probe probe{hosts[index], hosts[(index + shift) % hosts.size()]};
      if (GroupOf(tier, probe.from) != GroupOf(tier, probe.to))
        probes.push_back(backward ? Probe{probe.to, probe.from} : probe);
    }
  }
  return probes;
}

std::optional<ProbeStep> RatePhase::Next() {
  while (steps_ < kTiers * kStepsInTier) {
    const size_t tier = steps_ / kStepsInTier;
    std::vector<Probe> probes = Across(tier, steps_++ % kStepsInTier == 1);
    if (probes.empty()) continue;
    std::vector<Rate> known;
    for (const FoundRate& host : HostRates()) known.push_back(host.rate);
    rounds_.push_back({tier});
    return ProbeStep{.kind = ProbeStep::Kind::kBurst,
                     .probes = std::move(probes),
                     .flows = kRateFlows,
                     .duration = kRateTime,
                     .expected = tier == 0 ? Rate() : MedianRate(std::move(known))};
  }
  return std::nullopt;
}

void RatePhase::Take(const ProbeStep& step, std::span<const ProbeOutcome> outcomes) {
  for (size_t index = 0; index < outcomes.size(); ++index) {
    if (outcomes[index].rate > Rate())
      rounds_.back().bursts.push_back({step.probes[index], outcomes[index]});
  }
}

// A host that is alone in its rack shares an uplink in all its bursts, so it counts as being at
// least as fast as the usual host.
std::vector<FoundRate> RatePhase::HostRates() const {
  const size_t hosts = group_of_[0].size();
  std::vector<std::vector<Rate>> samples(hosts);
  std::vector<Rate> best(hosts);
  std::vector<bool> calm(hosts);
  for (const Round& round : rounds_) {
    for (const auto& [probe, outcome] : round.bursts) {
      for (const uint32_t host : {probe.from, probe.to}) {
        best[host] = std::max(best[host], outcome.rate);
        if (round.tier != rounds_.front().tier && !samples[host].empty()) continue;
        calm[host] = calm[host] || !outcome.busy;
        if (round.tier == rounds_.front().tier) samples[host].push_back(outcome.rate);
      }
    }
  }
  std::vector<Rate> known = InClasses(samples);
  std::erase(known, Rate());
  const Rate usual = MedianRate(known);
  for (uint32_t host = 0; host < hosts; ++host) {
    if (best[host] <= Rate()) continue;
    if (samples[host].empty()) samples[host].push_back(usual);
    if (best[host] > std::ranges::max(samples[host]) * kSameClass) samples[host] = {best[host]};
  }
  std::vector<FoundRate> rates;
  for (const Rate rate : InClasses(samples)) rates.push_back({rate, calm[rates.size()], rate});
  return rates;
}

std::vector<Rate> RatePhase::Allowed(const Round& round,
                                     std::span<const std::vector<FoundRate>> below) const {
  std::vector<Rate> allowed(round.bursts.size(), kNoLimit);
  for (size_t tier = 0; tier < round.tier; ++tier) {
    std::vector<double> sharing(2 * CountOf(tier));
    for (const Burst& burst : round.bursts) {
      for (const uint32_t way : WaysOf(tier, burst.probe)) ++sharing[way];
    }
    for (size_t index = 0; index < allowed.size(); ++index) {
      for (const uint32_t way : WaysOf(tier, round.bursts[index].probe))
        allowed[index] = std::min(allowed[index], below[tier][way / 2].rate / sharing[way]);
    }
  }
  return allowed;
}

std::vector<RatePhase::WaySum> RatePhase::SumsOf(const Round& round) const {
  std::vector<WaySum> sums(2 * CountOf(round.tier));
  for (const auto& [probe, outcome] : round.bursts) {
    for (const uint32_t way : WaysOf(round.tier, probe)) {
      sums[way].got += outcome.rate;
      ++sums[way].bursts;
    }
  }
  return sums;
}

// A burst crosses two uplinks, and either may be what slows it. It is not held against a small
// group if it got its fair part of a larger group's uplinks, and those were full.
std::vector<FoundRate> RatePhase::UplinkRates(size_t tier,
                                              std::span<const std::vector<FoundRate>> below) const {
  const size_t groups = CountOf(tier);
  std::vector<std::vector<Rate>> samples(groups);
  for (const Round& round : rounds_) {
    if (round.tier != tier) continue;
    const std::vector<WaySum> sums = SumsOf(round);
    for (size_t way = 0; way < sums.size(); ++way) {
      if (sums[way].bursts > 0) samples[way / 2].push_back(sums[way].got);
    }
  }
  const std::vector<Rate> classes = InClasses(samples, tier == 1 ? paths_ : 1);
  std::vector<Rate> most_allowed(groups);
  for (const Round& round : rounds_) {
    if (round.tier != tier) continue;
    std::vector<WaySum> sums = SumsOf(round);
    const std::vector<Rate> allowed = Allowed(round, below);
    for (size_t index = 0; index < allowed.size(); ++index) {
      const auto& [probe, outcome] = round.bursts[index];
      const auto [out, in] = WaysOf(tier, probe);
      for (const auto& [near, far] : {std::pair(out, in), std::pair(in, out)}) {
        const WaySum& other = sums[far];
        const bool held_there = classes[far / 2] > classes[near / 2] &&
                                other.got * kSameClass >= classes[far / 2] &&
                                outcome.rate * kFair >= other.got / other.bursts;
        Rate& sum = sums[near].allowed;
        sum += held_there || outcome.busy ? outcome.rate : allowed[index];
        most_allowed[near / 2] = std::max(most_allowed[near / 2], sum);
      }
    }
  }
  std::vector<FoundRate> rates;
  for (uint32_t group = 0; group < groups; ++group) {
    const bool limit = classes[group] < most_allowed[group] * kSlowed;
    rates.push_back({limit ? classes[group] : kNoLimit, limit});
  }
  return rates;
}

// Contention may find one rack as several groups. Each then gets only its part of the rack's
// uplinks, and a job that was paced to that would be slower than with no probes at all. So a small
// group counts as having a large one's uplinks, until its rounds show otherwise. The very largest
// may be two racks.
void RatePhase::RaiseFragments(std::vector<FoundRate>& racks) const {
  std::vector<size_t> sizes(racks.size());
  for (const uint32_t rack : group_of_[1]) ++sizes[rack];
  std::vector<uint32_t> by_host = group_of_[1];
  const auto large = by_host.begin() + std::ssize(by_host) * 7 / 8;
  std::ranges::nth_element(by_host, large, {}, [&](uint32_t rack) { return sizes[rack]; });
  for (size_t rack = 0; rack < racks.size(); ++rack) {
    if (sizes[rack] < sizes[*large] && racks[rack].rate < racks[*large].rate)
      racks[rack] = racks[*large];
  }
}

std::optional<FoundRates> RatePhase::Rates(std::span<const Rate> cards) const {
  std::vector<std::vector<FoundRate>> tiers = {HostRates()};
  std::vector<Rate> known;
  for (const FoundRate& host : tiers[0]) {
    if (host.rate > Rate()) known.push_back(host.rate);
  }
  if (4 * known.size() < 3 * cards.size()) return std::nullopt;
  const Rate usual = MedianRate(std::move(known));
  for (FoundRate& host : tiers[0]) {
    if (host.rate <= Rate()) host = {usual, false};
    // Contention may take two racks for one, and a host's bursts have then crossed the uplinks.
    if (racks_are_inferred_) host.rate = std::max(host.rate, usual);
  }
  for (size_t tier = 1; tier < kTiers; ++tier) tiers.push_back(UplinkRates(tier, tiers));
  if (racks_are_inferred_) RaiseFragments(tiers[1]);
  for (size_t host = 0; host < cards.size(); ++host) {
    FoundRate& found = tiers[0][host];
    if (!found.measured) found.rate = std::max({found.rate, usual, cards[host]});
  }
  for (size_t tier = 1; tier < kTiers; ++tier) {
    std::vector<Rate> sums(tiers[tier].size());
    std::vector<bool> counted(tiers[tier - 1].size());
    for (uint32_t host = 0; host < cards.size(); ++host) {
      const uint32_t part = GroupOf(tier - 1, host);
      if (!counted[part]) sums[GroupOf(tier, host)] += tiers[tier - 1][part].rate;
      counted[part] = true;
    }
    for (size_t group = 0; group < sums.size(); ++group) {
      if (!tiers[tier][group].measured) tiers[tier][group].rate = sums[group];
    }
  }
  return FoundRates{tiers[0], tiers[1], tiers[2]};
}

}  // namespace banyan::planning
