// A LagWatch tells when one direction of a hop holds its tree up: others are a window ahead and
// wait for it, and it carries less than half of its granted rate.
#pragma once

#include <algorithm>
#include <utility>

#include "absl/time/time.h"
#include "base/units.h"
#include "net/wire/frame.h"

namespace banyan::net {

class LagWatch {
 public:
  void OnMoved(const Frame& frame, Rate rate) {
    earned_ += 2 * rate.TimeFor(static_cast<double>(frame.wire_bytes()));
  }

  // Returns true each time that the hop has cost its tree another kMaxLost.
  bool Update(bool waited_for, absl::Time now) {
    if (std::exchange(waited_for_, waited_for)) lost_ += now - updated_at_;
    updated_at_ = now;
    lost_ = std::max(lost_ - std::exchange(earned_, {}), absl::ZeroDuration());
    if (lost_ < kMaxLost) return false;
    lost_ = {};
    return true;
  }

 private:
  static constexpr absl::Duration kMaxLost = absl::Milliseconds(200);

  bool waited_for_ = false;
  absl::Time updated_at_;
  absl::Duration earned_;
  absl::Duration lost_;
};

}  // namespace banyan::net
