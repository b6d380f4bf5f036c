// A ConsistencyPolicy maps a caller's rounds onto the job's. This base class is synchronous, one
// for one. Subclasses differ in when they hand calls to the RoundQueue and where they get answers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "worker/protocol/round_queue.h"

namespace banyan::worker {

class ConsistencyPolicy {
 public:
  // The queue must outlive the policy.
  explicit ConsistencyPolicy(RoundQueue& rounds) : rounds_(rounds) {}
  ConsistencyPolicy(const ConsistencyPolicy&) = delete;
  ConsistencyPolicy& operator=(const ConsistencyPolicy&) = delete;
  virtual ~ConsistencyPolicy() = default;

  virtual void Add(Call call) { rounds_.Add(std::move(call)); }
  virtual void MakeRoundExact() { rounds_.MakeRoundExact(); }
  virtual void SetIntent(net::RoundIntent intent) { rounds_.SetIntent(std::move(intent)); }
  virtual void EndRound(Completion done) { rounds_.EndRound(std::move(done)); }
  // Advances the queue too. Returns when to call again.
  virtual absl::StatusOr<absl::Time> Advance(absl::Time now) { return rounds_.Advance(now); }
  // The owner calls Fail before RoundQueue::Fail, and may then only destroy the policy.
  virtual void Fail(const absl::Status& /*error*/) {}

  virtual uint64_t calls_in_round() const { return rounds_.CallsInOpenRound(); }
  // Returns whether any of the caller's work has yet to go through the trees.
  virtual bool in_round() const { return rounds_.in_round(); }
  // These two describe the last round that has been answered: how many of the job's rounds its
  // results hold, and who took part in the last of those.
  virtual uint64_t version() const { return rounds_.rounds_finished(); }
  virtual const RoundAttendance& attendance() const { return rounds_.attendance(); }
  virtual void Describe(proto::Report& /*report*/) const {}

 protected:
  RoundQueue& rounds() const { return rounds_; }

 private:
  RoundQueue& rounds_;
};

// A CallerClock measures the time that a caller takes between an answer and the end of its next
// round, where the job's rounds do not show it.
class CallerClock {
 public:
  // `waiting` is whether the caller has ended a round that has no answer yet.
  void Note(bool waiting, absl::Time now) {
    if (since_ && !waiting_) spent_ = now - *since_;
    if (waiting && since_ && !waiting_) {
      rounds_ = std::min(rounds_ + 1, 8);
      mean_ += (spent_ - mean_) / rounds_;
      spent_ = {};
    }
    if (!since_ || waiting_) since_ = now;
    waiting_ = waiting;
  }

  // A caller that is taking longer than usual shows at once.
  double seconds() const { return absl::ToDoubleSeconds(std::max(mean_, spent_)); }

 private:
  bool waiting_ = false;
  std::optional<absl::Time> since_;
  absl::Duration spent_;
  absl::Duration mean_;
  int rounds_ = 0;
};

}  // namespace banyan::worker
