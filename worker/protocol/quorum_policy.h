// A QuorumPolicy is a worker's side of rounds that need not count everybody: under a quorum, a
// deadline or asynchrony. The library takes part in every round of the job. It offers each of the
// caller's rounds once that is ended, and only listens to those that do not count it, keeping their
// results for a caller who comes late.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "worker/protocol/consistency_policy.h"
#include "worker/protocol/copies.h"
#include "worker/protocol/step.h"

namespace banyan::worker {

class QuorumPolicy final : public ConsistencyPolicy {
 public:
  // With `carries`, late gradients go into the next round.
  QuorumPolicy(RoundQueue& rounds, Copies& copies, const WorkerTrees& trees, Rank rank,
               bool carries)
      : ConsistencyPolicy(rounds), copies_(copies), trees_(trees), rank_(rank), carries_(carries) {}

  void Add(Call call) override { open_.step->calls.push_back(std::move(call)); }
  void MakeRoundExact() override { open_.offer.exact = true; }
  void SetIntent(net::RoundIntent intent) override { open_.offer.intent = std::move(intent); }
  void EndRound(Completion done) override;
  // Adds an empty round that waits for all workers.
  void Barrier(Completion done);
  absl::StatusOr<absl::Time> Advance(absl::Time now) override;
  void Fail(const absl::Status& error) override;

  uint64_t calls_in_round() const override { return open_.step->calls.size(); }
  bool in_round() const override { return !turns_.empty() || calls_in_round() > 0; }
  uint64_t version() const override { return version_.value_or(ConsistencyPolicy::version()); }
  const RoundAttendance& attendance() const override {
    return version_ ? attendance_ : ConsistencyPolicy::attendance();
  }
  // Returns whether a round that the caller has ended has no answer yet.
  bool waiting() const { return !turns_.empty(); }
  void Describe(proto::Report& report) const override;

  // Detaches the worker. Returns Rewound where the round that it was in cannot be made up for.
  absl::Status Detach();
  // Returns the tensors whose values would answer a detached worker's next round. The set is empty
  // where only the trees can answer, and there is no set where no round can be answered yet.
  std::optional<net::IndexSet> Lacking() const;
  void OnFetched(const Results& fetched, const RoundAttendance& attendance);

 private:
  struct Turn {
    StepPtr step = std::make_shared<Step>();
    net::RoundTerms offer;
    bool late = false;
    bool spent = false;  // The turn's gradients have been sent, or dropped.
  };

  static bool Sends(const Turn& turn, CallKind kind) {
    return !turn.spent || (kind != CallKind::kPush && kind != CallKind::kPushRows);
  }
  // Returns the need of the calls that the turn still sends.
  static net::Need NeedOf(const Turn& turn);
  absl::Status Join(const net::RoundTerms& terms);
  void Conclude();
  void Answered(uint64_t version, const RoundAttendance& attendance);
  absl::Status ServeTurns();
  void Offer(const Turn& turn, uint64_t lag);

  Copies& copies_;
  const WorkerTrees& trees_;
  const Rank rank_;
  const bool carries_;

  Turn open_;
  std::deque<Turn> turns_;
  // The last offer had this epoch and round.
  std::optional<std::pair<uint64_t, uint64_t>> offered_;
  // `joined_` is the round in the trees, and `counted_` says whether the first turn counts in it.
  std::optional<uint64_t> joined_;
  bool counted_ = false;
  Results newest_;  // These results are of the last round that the worker has only listened to.
  bool fetch_helps_ = true;

  std::optional<uint64_t> version_;
  RoundAttendance attendance_;
  uint64_t late_ = 0;
  CallerClock clock_;
};

}  // namespace banyan::worker
