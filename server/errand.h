// Background, Delegate and Errand run blocking work for a member, whose own thread must not block.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace banyan::server {

// Runs `work` elsewhere, after all earlier work, and then `then` on the member's thread, unless the
// member has ended.
using Background =
    std::function<void(absl::AnyInvocable<void()> work, absl::AnyInvocable<void()> then)>;

// Runs `work` in the background, and hands its result to `then`.
template <typename Work, typename Then>
void Delegate(const Background& background, Work work, Then then) {
  auto result = std::make_shared<decltype(work())>();
  // What the work holds goes as soon as it is done.
  background(
      [result, work = std::optional(std::move(work))]() mutable {
        *result = (*work)();
        work.reset();
      },
      [result, then = std::move(then)] { then(std::move(*result)); });
}

// An Errand retries work in the background for as long as the work answers Unavailable.
class Errand {
 public:
  // An Attempt is told how long ago the first try began, and must give up in time.
  using Attempt = std::function<absl::Status(absl::Duration waited)>;
  using Then = std::function<void(const absl::Status&)>;

  // Both Start and Cancel drop the task that is under way.
  void Start(Attempt attempt, Then then);
  void Cancel() { task_.reset(); }

  // Returns when to call again.
  absl::Time Advance(const Background& background, absl::Time now);

 private:
  struct Task {
    Attempt attempt;
    Then then;
    std::optional<absl::Time> began;
    absl::Time due = absl::InfinitePast();
  };

  std::shared_ptr<Task> task_;
};

}  // namespace banyan::server
