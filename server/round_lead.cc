#include "server/round_lead.h"

#include <algorithm>
#include <utility>

namespace banyan::server {
namespace {

constexpr size_t kGapsKept = 3;
// A longer wait for a grant was a queue, not the network.
constexpr absl::Duration kMaxRoundTrip = absl::Milliseconds(2);

// A grant that could serve more rounds is given back once the job has paused for this long.
constexpr absl::Duration kMaxPause = absl::Milliseconds(2);

absl::Duration RenewalPeriod(const proto::Grant& grant) {
  return absl::Milliseconds(grant.lease_ms()) / 4;
}

bool Binds(const net::RoundTerms& terms) { return terms.need >= net::Need::kSender; }

}  // namespace

void RoundLead::OnBegin(uint64_t round, net::RoundTerms terms) {
  if (round < done_) return;
  if (terms.offer) return quorum_collector_.OnOffer(round, std::move(terms));
  std::optional<Wanted>& wanted = !wanted_ || wanted_->round == round ? wanted_ : wanted_next_;
  if (wanted) {
    wanted->terms.upward |= terms.upward;
    wanted->terms.averages |= terms.averages;
  } else {
    wanted = {round, std::move(terms)};
  }
}

void RoundLead::OnDone(uint64_t round) { done_ = std::max(done_, round); }

void RoundLead::OnGrant(const proto::Grant& grant, absl::Time now) {
  if (!request_ || grant.request() != requests_) return;
  if (!request_->grant) {
    round_trip_ = std::min(now - request_->sent_at, kMaxRoundTrip);
    renew_at_ = now + RenewalPeriod(grant);
    request_->stands_until = now + absl::Microseconds(grant.longest_stand_us());
  }
  request_->grant = grant;
  request_->announced = false;
}

absl::Time RoundLead::CollectQuorum(absl::Time now) {
  const uint64_t round = quorum_collector_.round();
  if (round < done_ || (wanted_ && !(wanted_->collected && revisions_ == 0)))
    return absl::InfiniteFuture();
  if (const absl::Time closes_at = quorum_collector_.ClosesAt(now); closes_at > now)
    return closes_at;
  wanted_ = {round, quorum_collector_.Terms(), true};
  return absl::InfiniteFuture();
}

// Asks for a grant or gives one back, as the next round requires.
absl::Time RoundLead::Prepare(absl::Time now) {
  if (wanted_ && idle_since_) {
    gaps_.push_back(now - *idle_since_);
    idle_since_.reset();
    if (gaps_.size() > kGapsKept) gaps_.pop_front();
  }

  if (request_ && request_->used && revisions_ == 0) {
    const bool fits = !wanted_ || (request_->upward == wanted_->terms.upward &&
                                   request_->binding == Binds(wanted_->terms));
    const absl::Time pause_ends = idle_since_.value_or(now) + kMaxPause;
    if (!fits || !MayStand(*request_, now) || now >= pause_ends) {
      Release();
    } else if (!wanted_) {
      return pause_ends;
    }
  }
  if (wanted_) {
    const bool serves = request_ && request_->upward == wanted_->terms.upward &&
                        request_->binding == Binds(wanted_->terms) &&
                        (!request_->early || request_->grant);
    if (!serves) Reserve(wanted_->terms, now);
    if (wanted_ && request_ && !request_->grant && wanted_->round < alone_until_) {
      request_->grant.emplace().set_share(last_terms_.share);
      renew_at_ = absl::InfiniteFuture();
    }
  } else if (const std::optional<Interval> due = Forecast(); due && now < due->to) {
    if (now >= due->from && !request_) Reserve(last_terms_, now);
    return now < due->from ? due->from : due->to;
  } else if (request_) {
    Release();
  }
  return absl::InfiniteFuture();
}

absl::Time RoundLead::Advance(absl::Time now) {
  if (wanted_ && done_ > wanted_->round) CloseRound(now);
  const absl::Time closes_at = CollectQuorum(now);
  absl::Time wake = std::min(closes_at, Prepare(now));
  if (!request_ || !request_->grant) return wake;

  const proto::Grant& grant = *request_->grant;
  if (wanted_ && !std::exchange(request_->announced, true)) {
    last_terms_ = wanted_->terms;
    last_terms_.revision = revisions_++;
    last_terms_.share = grant.share();
    last_terms_.invites_ahead = grant.uncontested();
    start_(wanted_->round, last_terms_);
  }
  // A worker that has left is let go only once the scheduler knows of its last round.
  const bool owes_rounds = reported_ < done_ && wanted_;
  if (owes_rounds && now >= request_->stands_until) {
    Release(true);
  } else if (owes_rounds) {
    wake = std::min(wake, request_->stands_until);
  }
  if (now >= renew_at_) {
    proto::ClientMessage message;
    message.mutable_renew();
    send_(std::move(message));
    renew_at_ = now + RenewalPeriod(grant);
  }
  return std::min(wake, renew_at_);
}

void RoundLead::CloseRound(absl::Time now) {
  wanted_ = std::exchange(wanted_next_, std::nullopt);
  revisions_ = 0;
  idle_since_ = now;
  const bool close = wanted_ || (!gaps_.empty() && gaps_.back() < kMaxPause);
  if (!request_ || !close || !MayStand(*request_, now)) return Release();
  request_->used = true;
  request_->announced = false;
}

bool RoundLead::MayStand(const Request& request, absl::Time now) const {
  return request.grant && now < request.stands_until &&
         net::CallersRound(done_) < request.grant->stands_until();
}

void RoundLead::Reserve(const net::RoundTerms& terms, absl::Time now) {
  request_ = {.upward = terms.upward, .binding = Binds(terms), .early = !wanted_, .sent_at = now};
  proto::ClientMessage message;
  proto::Reserve& reserve = *message.mutable_reserve();
  reserve.set_request(++requests_);
  reserve.set_upward(terms.upward);
  reserve.set_widen(revisions_ > 0);
  reserve.set_averages(terms.averages);
  reserve.set_early(!wanted_);
  reserve.set_binding(Binds(terms));
  reserve.set_catch_up(wanted_ && net::IsCatchUp(wanted_->round));
  send_(std::move(message));
}

void RoundLead::Release(bool stands) {
  if (!stands) request_.reset();
  reported_ = done_;
  proto::ClientMessage message;
  message.mutable_release()->set_stands(stands);
  message.mutable_release()->set_rounds(net::CallersRound(done_));
  send_(std::move(message));
}

std::optional<RoundLead::Interval> RoundLead::Forecast() const {
  if (!idle_since_ || gaps_.size() < kGapsKept) return std::nullopt;
  const auto [shortest, longest] = std::ranges::minmax(gaps_);
  if (longest - shortest > std::max(shortest / 10, kMaxRoundTrip)) return std::nullopt;
  return Interval{*idle_since_ + shortest - 2 * round_trip_,
                  *idle_since_ + longest + 2 * round_trip_};
}

}  // namespace banyan::server
