#include "server/errand.h"

namespace banyan::server {

void Errand::Start(Attempt attempt, Then then) {
  task_ = std::make_shared<Task>(Task{std::move(attempt), std::move(then)});
}

absl::Time Errand::Advance(const Background& background, absl::Time now) {
  if (!task_) return absl::InfiniteFuture();
  if (now < task_->due) return task_->due;
  const absl::Time began = task_->began.emplace(task_->began.value_or(now));
  task_->due = absl::InfiniteFuture();
  Delegate(
      background, [attempt = task_->attempt, waited = now - began] { return attempt(waited); },
      [this, task = task_, now](const absl::Status& status) {
        task->due = now + absl::Milliseconds(100);
        if (task != task_ || absl::IsUnavailable(status)) return;
        task_.reset();
        task->then(status);
      });
  return absl::InfiniteFuture();
}

}  // namespace banyan::server
