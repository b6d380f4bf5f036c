#include "planning/discovery/discovery.h"

#include <algorithm>
#include <utility>

namespace banyan::planning {
namespace {

// Where the fastest host seems slower than this part of a burst that was seen, its bursts have
// shared a link that the shape does not have.
constexpr double kConsistent = 0.8;

}  // namespace

Discovery::Discovery(std::vector<Rate> cards, bool bursts, uint64_t seed)
    : cards_(std::move(cards)), bursts_(bursts), seed_(seed), hop_counts_(cards_.size(), seed) {}

std::optional<ProbeStep> Discovery::Next() {
  if (!contention_ && !rates_) {
    if (std::optional<ProbeStep> step = hop_counts_.Next()) return step;
    shape_ = hop_counts_.Shape();
    if (!bursts_) return std::nullopt;
    if (shape_.evidence == FabricShape::Evidence::kNone) contention_.emplace(cards_.size(), seed_ + 1);
  }
  if (contention_ && !rates_) {
    if (std::optional<ProbeStep> step = contention_->Next()) return step;
    shape_ = contention_->Shape();
  }
  if (!rates_) rates_.emplace(shape_, seed_ + 2);
  return rates_->Next();
}

void Discovery::Take(const ProbeStep& step, std::span<const ProbeOutcome> outcomes) {
  if (rates_) {
    rates_->Take(step, outcomes);
  } else if (contention_) {
    contention_->Take(step, outcomes);
  } else {
    hop_counts_.Take(step, outcomes);
  }
}

absl::StatusOr<Findings> Discovery::Result() const {
  Findings findings{.shape = shape_};
  if (!rates_) return findings;
  std::optional<FoundRates> rates = rates_->Rates(cards_);
  if (!rates) {
    return absl::UnavailableError(
        "too little of the bursts arrived; the hosts may be far apart, or a firewall may part them");
  }
  findings.rates = *std::move(rates);
  const std::vector<FoundRate>& hosts = findings.rates.hosts;
  if (contention_ &&
      std::ranges::max(hosts, {}, &FoundRate::rate).rate < contention_->top_rate() * kConsistent) {
    return absl::UnavailableError("hosts slow each other in a way that no racks explain");
  }
  findings.exact = std::ranges::all_of(hosts, &FoundRate::measured);
  return findings;
}

}  // namespace banyan::planning
