#include "worker/protocol/declared_job.h"

namespace banyan {

DeclaredJob::DeclaredJob(const RoundQueue::Setup& setup, const JobOptions& options,
                         Declaration declaration, Completion declared)
    : model_(std::move(declaration.model)),
      copies_(model_, std::move(declaration.devices), setup.engine.budget()),
      anchors_(copies_, declaration.merged) {
  // A step completes its calls, which begin to keep the anchors, and only then itself.
  const auto anchored = std::make_shared<Step>();
  anchored->done = AfterCopies(std::move(declared));
  for (const Call& place : declaration.places) {
    if (declaration.merged.Contains(place.tensor))
      anchored->calls.push_back({.done = anchors_.Keep(place, [](const absl::Status&) {})});
  }
  rounds_ = std::make_unique<RoundQueue>(setup, model_, std::move(declaration.places),
                                         std::move(declaration.gpus), Holding(anchored));
  if (options.may_skip_workers()) {
    auto turns = std::make_unique<TurnTaker>(*rounds_, copies_, setup.trees, setup.rank,
                                             options.carries_late_gradients());
    turns_ = turns.get();
    pace_ = std::move(turns);
  } else if (options.staleness() > 0) {
    pace_ = std::make_unique<RunAhead>(*rounds_, copies_, options.staleness());
  } else {
    pace_ = std::make_unique<Pace>(*rounds_);
  }
}

Completion DeclaredJob::AfterCopies(Completion done) const {
  return [queue = copies_.queue(), done = std::move(done)](const absl::Status& status) mutable {
    status.ok() ? queue->Then(std::move(done)) : done(status);
  };
}

void DeclaredJob::Add(Call call) {
  anchors_.Expand(std::move(call), [this](Call plain) { pace_->Add(std::move(plain)); });
}

void DeclaredJob::EndRound(Completion done) {
  Completion report = [refusal = rounds_->refusal(),
                       done = std::move(done)](const absl::Status& status) mutable {
    done(status.ok() ? std::exchange(*refusal, absl::OkStatus()) : status);
  };
  pace_->EndRound(anchors_.empty() ? std::move(report) : AfterCopies(std::move(report)));
}

void DeclaredJob::Fail(const absl::Status& error) {
  pace_->Fail(error);
  copies_.queue()->Fail(error);
  rounds_->Fail(error);
}

}  // namespace banyan
