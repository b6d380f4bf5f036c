#include "planning/discovery/contention.h"

#include <algorithm>

namespace banyan::planning {
namespace {

// Two racks of two hosts are the least in which bursts can slow each other.
constexpr size_t kMinHosts = 4;
constexpr int kMinSteps = 4;
constexpr int kMaxSteps = 64;
// If no burst has been fast after so many steps, the limit is not one between racks.
constexpr int kStepsToSeeRacks = 8;
constexpr absl::Duration kVoteTime = absl::Milliseconds(50);
constexpr uint32_t kVoteFlows = 4;

// A burst's rate is compared with these fractions of the top rate. Between them it casts no vote.
constexpr double kFast = 0.82;
constexpr double kSlow = 0.72;
constexpr int kEnoughSupport = 3;
// Within racks, noise may slow one burst for so many that are fast.
constexpr int kFastForEachSlow = 5;
// The other bursts must keep the uplinks full.
constexpr size_t kHostsForEachNearPair = 4;

}  // namespace

Rate ContentionPhase::top_rate() const {
  std::vector<Rate> rates = {alone_};
  for (const Sample& sample : samples_) rates.push_back(sample.rate);
  // The very best may be a fluke, and the fast ones may be very few.
  const auto nearly_best = rates.begin() + (rates.size() > 2 * kMinHosts ? 1 : 0) +
                           static_cast<std::ptrdiff_t>(rates.size() / 1000);
  std::ranges::nth_element(rates, nearly_best, std::greater());
  return std::max(*nearly_best, alone_);
}

std::vector<Vote> ContentionPhase::Votes() const {
  const Rate top = top_rate();
  std::vector<Vote> votes;
  for (const auto& [probe, rate] : samples_) {
    if (rate >= top * kFast || rate <= top * kSlow)
      votes.push_back({probe.from, probe.to, rate >= top * kFast});
  }
  return votes;
}

// One late burst should not keep two groups apart. But while most hosts are alone, untried pairs
// are worth more than second tries.
bool ContentionPhase::IsOpen(const Clustering& racks, uint32_t rack, uint32_t other) {
  const VoteCount count = racks.Between(rack, other);
  const bool mostly_alone = racks.groups().size() > racks.group_of().size() * 3 / 4;
  return count.apart < count.together + (mostly_alone ? 1 : 2);
}

void ContentionPhase::AddNearPairs(const Clustering& racks, Pairing& pairing) {
  const size_t most = hosts_ / kHostsForEachNearPair;
  for (const uint32_t host : order_.Of(hosts_)) {
    if (pairing.size() >= most) return;
    const uint32_t rack = racks.group_of()[host];
    const uint32_t next = racks.group_of()[(host + 1) % hosts_];
    if (rack != next && IsOpen(racks, rack, next)) pairing.Add(host, (host + 1) % hosts_);
  }
  for (const uint32_t host : order_.Of(hosts_)) {
    if (pairing.size() >= most) return;
    if (racks.Support(host) >= kEnoughSupport) continue;
    std::vector<uint32_t> mates = racks.groups()[racks.group_of()[host]];
    order_.Shuffle(mates);
    std::ignore =
        std::ranges::any_of(mates, [&](uint32_t mate) { return pairing.Add(host, mate); });
  }
}

std::optional<ProbeStep> ContentionPhase::Next() {
  if (hosts_ < kMinHosts || hopeless_ || steps_ == kMaxSteps) return std::nullopt;
  ProbeStep step{.kind = ProbeStep::Kind::kBurst, .flows = kVoteFlows, .duration = kVoteTime};
  if (steps_++ == 0) {
    step.probes = {{0, 1}};
    return step;
  }
  const Clustering racks(hosts_, Votes());
  if (racks.groups().size() == hosts_ && steps_ > kStepsToSeeRacks) return std::nullopt;
  Pairing pairing(racks.groups(), 1, order_);
  AddNearPairs(racks, pairing);
  pairing.AddWanted([&](uint32_t rack, uint32_t other) { return IsOpen(racks, rack, other); });
  if (pairing.size() == 0 && steps_ > kMinSteps) return std::nullopt;
  pairing.AddLoad();
  step.probes = std::move(pairing).Take();
  step.expected = top_rate();
  return step;
}

void ContentionPhase::Take(const ProbeStep& step, std::span<const ProbeOutcome> outcomes) {
  size_t useless = 0;
  for (size_t index = 0; index < outcomes.size(); ++index) {
    const ProbeOutcome& outcome = outcomes[index];
    if (outcome.busy || outcome.rate <= Rate()) {
      ++useless;
    } else if (steps_ == 1) {
      alone_ = outcome.rate;
    } else {
      samples_.push_back({step.probes[index], outcome.rate});
    }
  }
  // Hosts that are still starting may spoil the first steps.
  hopeless_ = steps_ >= kMinSteps && 2 * useless > outcomes.size() &&
              2 * samples_.size() < hosts_ * (steps_ - 1);
}

std::optional<FabricShape> ContentionPhase::Shape() const {
  if (hopeless_) return FabricShape::Flat(hosts_);
  const std::vector<Vote> votes = Votes();
  const Clustering racks(hosts_, votes);
  const size_t count = racks.groups().size();
  VoteCount inside;
  for (uint32_t rack = 0; rack < count; ++rack) inside.Add(racks.Between(rack, rack));
  if (!votes.empty() && (count == hosts_ || inside.apart * kFastForEachSlow > inside.together))
    return std::nullopt;
  if (count == 1 || count == hosts_) return FabricShape::Flat(hosts_);
  return FabricShape{FabricShape::Evidence::kContention, racks.group_of(),
                     std::vector<uint32_t>(count)};
}

}  // namespace banyan::planning
