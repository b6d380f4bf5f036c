// A DeclaredJob is all that a worker keeps from one declaration until it is rewound: its rounds,
// and the policies between those and its caller.
#pragma once

#include <memory>
#include <utility>

#include "net/control/job_options.h"
#include "net/control/registration.h"
#include "worker/protocol/bounded_staleness.h"
#include "worker/protocol/local_sgd_baselines.h"
#include "worker/protocol/quorum_policy.h"

namespace banyan::worker {

class DeclaredJob {
 public:
  // `declared` runs when the places have their values.
  DeclaredJob(const RoundQueue::Setup& setup, const net::JobOptions& options,
              Declaration declaration, Completion declared);

  // While the job is busy, the caller's next requests must wait.
  bool busy() const { return copies_.busy(); }
  void Add(Call call);
  void EndRound(Completion done);
  // Completes all that is open with `error`. Only destruction may follow.
  void Fail(const absl::Status& error);

  RoundQueue& rounds() { return *rounds_; }
  const RoundQueue& rounds() const { return *rounds_; }
  Copies& copies() { return copies_; }
  ConsistencyPolicy& policy() const { return *policy_; }
  // Returns null unless the job's rounds may skip workers.
  QuorumPolicy* quorum_policy() const { return quorum_policy_; }

 private:
  // Wraps `done`, so that it also waits for the bases of the calls before it.
  Completion AfterCopies(Completion done) const;

  const model::Model model_;
  Copies copies_;
  const LocalSgdBaselines baselines_;
  std::unique_ptr<RoundQueue> rounds_;
  std::unique_ptr<ConsistencyPolicy> policy_;
  QuorumPolicy* quorum_policy_ = nullptr;
};

}  // namespace banyan::worker
