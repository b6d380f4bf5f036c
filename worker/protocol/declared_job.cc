#include "worker/protocol/declared_job.h"

namespace banyan {

DeclaredJob::DeclaredJob(const RoundQueue::Setup& setup, const proto::JobOptions& options,
                         Declaration declaration, Completion declared)
    : model_(std::move(declaration.model)),
      copies_(model_, std::move(declaration.devices)),
      anchors_(copies_, declaration.merged) {
  // The last of these to let go completes the declaration.
  const auto anchored = std::make_shared<Step>();
  anchored->done = std::move(declared);
  for (const Call& place : declaration.places) {
    if (!declaration.merged.Contains(place.tensor)) continue;
    anchored->calls.push_back(
        {.done = anchors_.Keep(place, [step = anchored.get()](const absl::Status& status) {
          step->status.Update(status);
        })});
  }
  rounds_ = std::make_unique<RoundQueue>(setup, model_, std::move(declaration.places),
                                         std::move(declaration.gpus), Holding(anchored));
  if (CallsRoll(options)) {
    auto turns = std::make_unique<TurnTaker>(*rounds_, copies_, setup.trees, setup.rank,
                                             options.carry() || options.asynchronous());
    turns_ = turns.get();
    pace_ = std::move(turns);
  } else if (options.staleness() > 0) {
    pace_ = std::make_unique<RunAhead>(*rounds_, copies_, options.staleness());
  } else {
    pace_ = std::make_unique<Pace>(*rounds_);
  }
}

absl::Status DeclaredJob::Add(Call call) {
  return anchors_.Expand(std::move(call),
                         [this](Call plain) { return pace_->Add(std::move(plain)); });
}

void DeclaredJob::EndRound(Completion done) {
  pace_->EndRound(
      [refusal = rounds_->refusal(), done = std::move(done)](const absl::Status& status) mutable {
        done(status.ok() ? std::exchange(*refusal, absl::OkStatus()) : status);
      });
}

void DeclaredJob::Fail(const absl::Status& error) {
  pace_->Fail(error);
  rounds_->Fail(error);
}

}  // namespace banyan
