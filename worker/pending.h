// A Pending is the outcome of a request to a member's thread. Any thread may call it.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "net/member/member_runtime.h"

namespace banyan::worker {

// Every thread that waits in the library asks `check` 20 times a second whether to give up.
void SetInterruptCheck(int (*check)());

inline absl::Status Interrupted() { return absl::UnimplementedError("interrupted"); }
inline bool IsInterrupted(const absl::Status& status) { return absl::IsUnimplemented(status); }

class Pending {
 public:
  // The member enforces the deadline. `report` tells it, about every second, how long a caller has
  // been waiting, once that is long enough for a notice or a timeout.
  struct Watch {
    absl::Duration timeout;
    std::function<void(absl::Duration)> report;
  };

  Pending() = default;
  explicit Pending(std::shared_ptr<const Watch> watch) : watch_(std::move(watch)) {}
  explicit Pending(absl::Status status) : status_(std::move(status)) {}

  void Complete(absl::Status status);
  bool done() const;
  // An interruption leaves the request under way.
  absl::Status Wait();

 private:
  const std::shared_ptr<const Watch> watch_;
  mutable std::mutex mutex_;
  std::condition_variable completed_;
  std::optional<absl::Status> status_;
};

using PendingPtr = std::shared_ptr<Pending>;

inline auto Completing(PendingPtr pending) {
  return [pending = std::move(pending)](const absl::Status& status) { pending->Complete(status); };
}

// Does what MemberRuntime::Connect does, but can be interrupted too.
absl::StatusOr<std::unique_ptr<net::MemberRuntime>> ConnectRuntime(
    const net::MemberOptions& options);

}  // namespace banyan::worker
