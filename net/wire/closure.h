// A Closure says why a tree has closed. It passes from node to node in a kClose frame, so that
// every member of the tree hears the first cause.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace banyan::net {

struct Closure {
  enum class Reason : uint8_t {
    kDone,    // A newer plan has replaced the tree, or its transfer has ended.
    kBroken,  // A hop or a member is lost, which new trees may mend.
    // A worker has left between rounds. That is no fault, unless another goes on to need the tree.
    kDeparted,
    kJobOver,   // All workers have left while the scheduler is away.
    kTimedOut,  // A member has waited for as long as it may.
    kFailed,    // New trees would not help.
  };

  static Closure Done() { return {}; }
  static Closure Broken(std::string message) { return {Reason::kBroken, std::move(message)}; }
  static Closure Departed(std::string message) { return {Reason::kDeparted, std::move(message)}; }
  static Closure JobOver() { return {Reason::kJobOver, "the job is over"}; }
  // Of all errors, only Unavailable says that another try may work.
  static Closure For(const absl::Status& status) {
    if (status.ok()) return Done();
    return {absl::IsUnavailable(status)        ? Reason::kBroken
            : absl::IsDeadlineExceeded(status) ? Reason::kTimedOut
                                               : Reason::kFailed,
            std::string(status.message())};
  }

  bool done() const { return reason == Reason::kDone; }
  // Returns the error of a member that cannot go on without the tree.
  absl::Status error() const {
    return reason == Reason::kTimedOut ? absl::DeadlineExceededError(message)
                                       : absl::AbortedError(message);
  }

  Reason reason = Reason::kDone;
  std::string message;
};

}  // namespace banyan::net
