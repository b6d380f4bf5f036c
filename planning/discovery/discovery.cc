#include "planning/discovery/discovery.h"

#include <algorithm>
#include <utility>

namespace banyan::planning {

namespace {

// On slower links, a burst has too few packets for its rate to be trusted.
constexpr Rate kMinExact = Rate::Mbps(40);

}  // namespace

Discovery::Discovery(std::vector<Rate> cards, bool bursts, uint64_t seed)
    : cards_(std::move(cards)), bursts_(bursts), seed_(seed), hop_counts_(cards_.size(), seed) {}

std::optional<ProbeStep> Discovery::Next() {
  if (!contention_ && !rates_) {
    if (std::optional<ProbeStep> step = hop_counts_.Next()) return step;
    shape_ = hop_counts_.Shape();
    if (!bursts_) return std::nullopt;
    if (shape_->evidence == FabricShape::Evidence::kNone)
      contention_.emplace(cards_.size(), seed_ + 1);
  }
  if (contention_ && !rates_) {
    if (std::optional<ProbeStep> step = contention_->Next()) return step;
    shape_ = contention_->Shape();
  }
  if (!shape_) return std::nullopt;
  if (!rates_) rates_.emplace(*shape_, seed_ + 2);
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
  if (!shape_)
    return absl::UnavailableError("bursts slow each other in a way that no racks explain");
  Findings findings{.shape = *shape_};
  if (!rates_) return findings;
  std::optional<FoundRates> rates = rates_->Rates(cards_);
  if (!rates) {
    return absl::UnavailableError(
        "too little of the bursts arrived; the hosts may be far apart, or a firewall may part "
        "them");
  }
  findings.rates = *std::move(rates);
  findings.exact = std::ranges::all_of(findings.rates.hosts, [](const FoundRate& host) {
    return host.measured && host.rate >= kMinExact;
  });
  return findings;
}

}  // namespace banyan::planning
