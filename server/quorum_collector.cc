#include "server/quorum_collector.h"

#include <algorithm>
#include <utility>

#include "net/control/registration.h"

namespace banyan::server {

namespace {

absl::Duration DeadlineOf(const net::JobOptions& options) {
  const auto* const quorum = std::get_if<net::mode::Quorum>(&options.consistency());
  return quorum != nullptr && quorum->deadline ? *quorum->deadline : absl::InfiniteDuration();
}

}  // namespace

QuorumCollector::QuorumCollector(const proto::Membership& membership,
                                 const net::JobOptions& options)
    : ranks_(net::RanksOf(membership)),
      all_attached_(membership.detached().empty()),
      asynchronous_(options.asynchronous()),
      quorum_(asynchronous_          ? 1
              : options.quorum() > 0 ? options.quorum()
                                     : ranks_.size()),
      deadline_(DeadlineOf(options)),
      longest_grace_(absl::Milliseconds(membership.timeout_ms()) / 4) {}

void QuorumCollector::OnOffer(uint64_t round, net::RoundTerms offer) {
  if (round < round_ || !ranks_.Contains(offer.proposer)) return;
  if (std::exchange(round_, round) != round) {
    offers_.clear();
    whole_ = contributing_ = 0;
    grace_ = longest_grace_;
    due_ = absl::InfiniteFuture();
  }
  // A worker repeats its offer on new trees, so a second one is ignored.
  if (offers_.contains(offer.proposer)) return;
  if (offer.need == net::Need::kAll) {
    ++whole_;
  } else {
    if (offer.samples > 0) ++contributing_;
    // An offer that was carried over is here from the start, and must not make the rest late. They
    // get as long as its own step took.
    grace_ = std::min(grace_, absl::Seconds(offer.lag > 0 ? offer.compute_seconds : 0));
  }
  const Rank rank = offer.proposer;
  offers_.emplace(rank, std::move(offer));
}

absl::Time QuorumCollector::ClosesAt(absl::Time now) {
  if (offers_.empty()) return absl::InfiniteFuture();
  if (offers_.size() == whole_)
    return whole_ == ranks_.size() && all_attached_ ? now : absl::InfiniteFuture();
  if (contributing_ >= quorum_ || offers_.size() == ranks_.size()) return now;
  const bool most_are_here = 2 * offers_.size() > ranks_.size();
  return due_ = std::min(due_, now + (most_are_here ? absl::ZeroDuration() : grace_) + deadline_);
}

net::RoundTerms QuorumCollector::Terms() const {
  const bool whole = offers_.size() == whole_;
  net::RoundTerms terms{.upward = false, .averages = false, .need = net::Need::kValues};
  std::optional<uint32_t> least_lag;
  double samples = 0;
  double weights = 0;
  for (const auto& [rank, offer] : offers_) {
    if ((offer.need == net::Need::kAll) != whole) continue;
    if (!least_lag || offer.lag < *least_lag) {
      least_lag = offer.lag;
      terms.optimizers = offer.optimizers;
      terms.intent = offer.intent;
      terms.proposer = rank;
      terms.exact = offer.exact;
      terms.compute_seconds = offer.compute_seconds;
    }
    terms.upward |= offer.upward;
    terms.averages |= offer.averages;
    terms.need = std::max(terms.need, offer.need);
    const float weight = asynchronous_ && !whole
                             ? offer.samples / (1 + static_cast<float>(offer.lag))
                             : offer.samples;
    terms.participants.Add(rank, weight);
    samples += offer.samples;
    weights += weight;
  }
  // The step shrinks, and not the gradient, whose size Adam would divide away.
  for (kernels::OptimizerSettings& settings : terms.optimizers)
    settings.learning_rate *= samples > 0 ? weights / samples : 1;
  return terms;
}

}  // namespace banyan::server
