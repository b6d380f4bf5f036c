// WaitNotices decides when a wait should say what it is waiting for. Each notice doubles the time
// to the next, so a program whose every step has a long wait gets only a few.
#pragma once

#include "absl/time/time.h"

namespace banyan {

class WaitNotices {
 public:
  static constexpr absl::Duration kFirst = absl::Seconds(5);

  absl::Duration next() const { return next_; }
  // Returns whether a wait of this length is due for a notice, which then counts as given.
  bool Take(absl::Duration waited) {
    if (waited < next_) return false;
    next_ = 2 * waited;
    return true;
  }

 private:
  absl::Duration next_ = kFirst;
};

}  // namespace banyan
