#include "worker/protocol/declared_job.h"

namespace banyan::worker {

DeclaredJob::DeclaredJob(const RoundQueue::Setup& setup, const net::JobOptions& options,
                         Declaration declaration, Completion declared)
    : model_(std::move(declaration.model)),
      copies_(model_, std::move(declaration.devices), setup.engine.budget()),
      baselines_(copies_, declaration.merged) {
  // A step completes its calls, which begin to keep the bases, and only then itself.
  const auto based = std::make_shared<Step>();
  based->done = AfterCopies(std::move(declared));
  for (const Call& place : declaration.places) {
    if (declaration.merged.Contains(place.tensor))
      based->calls.push_back({.done = baselines_.Keep(place, [](const absl::Status&) {})});
  }
  rounds_ = std::make_unique<RoundQueue>(setup, model_, std::move(declaration.places),
                                         std::move(declaration.gpus), Holding(based));
  if (options.may_skip_workers()) {
    auto quorum_policy = std::make_unique<QuorumPolicy>(*rounds_, copies_, setup.trees, setup.rank,
                                                        options.carries_late_gradients());
    quorum_policy_ = quorum_policy.get();
    policy_ = std::move(quorum_policy);
  } else if (options.staleness() > 0) {
    policy_ = std::make_unique<BoundedStaleness>(*rounds_, copies_, options.staleness());
  } else {
    policy_ = std::make_unique<ConsistencyPolicy>(*rounds_);
  }
}

Completion DeclaredJob::AfterCopies(Completion done) const {
  return [queue = copies_.queue(), done = std::move(done)](const absl::Status& status) mutable {
    status.ok() ? queue->Then(std::move(done)) : done(status);
  };
}

void DeclaredJob::Add(Call call) {
  if (baselines_.empty() && call.kind != CallKind::kMerge) return policy_->Add(std::move(call));
  baselines_.Expand(std::move(call), [this](Call plain) { policy_->Add(std::move(plain)); });
}

void DeclaredJob::EndRound(Completion done) {
  Completion report = [refusal = rounds_->refusal(),
                       done = std::move(done)](const absl::Status& status) mutable {
    done(status.ok() ? std::exchange(*refusal, absl::OkStatus()) : status);
  };
  policy_->EndRound(baselines_.empty() ? std::move(report) : AfterCopies(std::move(report)));
}

void DeclaredJob::Fail(const absl::Status& error) {
  policy_->Fail(error);
  copies_.queue()->Fail(error);
  rounds_->Fail(error);
}

}  // namespace banyan::worker
