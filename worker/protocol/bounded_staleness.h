// Under BoundedStaleness, the job's rounds stay synchronous, with every worker in each, but the
// caller does not wait for its own: what it sends is copied, and it gets the newest results once
// those are at most `staleness` rounds old.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "worker/protocol/consistency_policy.h"
#include "worker/protocol/copies.h"
#include "worker/protocol/step.h"

namespace banyan::worker {

class BoundedStaleness final : public ConsistencyPolicy {
 public:
  BoundedStaleness(RoundQueue& rounds, Copies& copies, uint32_t staleness)
      : ConsistencyPolicy(rounds), copies_(copies), staleness_(staleness) {}

  void Add(Call call) override;
  void MakeRoundExact() override;
  void EndRound(Completion done) override;
  absl::StatusOr<absl::Time> Advance(absl::Time now) override;
  void Fail(const absl::Status& error) override;

  uint64_t version() const override {
    return version_ > 0 ? version_ : ConsistencyPolicy::version();
  }
  const RoundAttendance& attendance() const override {
    return version_ > 0 ? attendance_ : ConsistencyPolicy::attendance();
  }
  void Describe(proto::Report& report) const override;

 private:
  struct Waiting {
    StepPtr step = std::make_shared<Step>();  // The step has the calls that receive.
    uint64_t round = 0;
    bool whole = false;  // Only this round's own results may answer it.
  };

  // A Coming collects the results of a round that the caller has ended.
  struct Coming {
    Results results;
    std::optional<RoundAttendance> attendance;  // This is set once the round has finished.
  };

  // Each returns whether it has done anything.
  bool TakeNextResults();
  bool AnswerFirst();

  Copies& copies_;
  const uint32_t staleness_;

  Waiting open_;
  absl::flat_hash_map<uint32_t, Copy> open_copies_;
  Results open_results_;
  std::deque<Waiting> waiting_;
  std::deque<Coming> coming_;
  Results newest_;
  RoundAttendance newest_attendance_;

  uint64_t version_ = 0;  // The version is 0 until the first answer.
  RoundAttendance attendance_;
  CallerClock clock_;
};

}  // namespace banyan::worker
