// An AwakeClock stands still while its process is suspended or starved, so that such time is not
// held against others. Its owner says when it means to look next, and whatever passes well beyond
// that does not count. It is a plain value.
#pragma once

#include <algorithm>

#include "absl/time/time.h"

namespace banyan {

class AwakeClock {
 public:
  // `real` is from a clock that never steps.
  absl::Time Read(absl::Time real) {
    if (real > due_ + kUsualLateness) lost_ += real - due_ - kUsualLateness;
    due_ = std::max(due_, real);
    read_at_ = real;
    return real - lost_;
  }

  // Returns the real time at which this clock will show `due`. A suspension counts up to that time,
  // so the owner should never sleep for long.
  absl::Time SleepUntil(absl::Time due) {
    due_ = std::max(due + lost_, read_at_);
    return due + lost_;
  }

  // Returns how far this clock is behind the real time.
  absl::Duration lost() const { return lost_; }

 private:
  static constexpr absl::Duration kUsualLateness = absl::Milliseconds(100);

  absl::Time read_at_ = absl::InfinitePast();
  absl::Time due_ = absl::InfiniteFuture();
  absl::Duration lost_;
};

}  // namespace banyan
