#include "net/transport/cost_meter.h"

#include <algorithm>
#include <utility>

#include "base/units.h"

namespace banyan::net {
namespace {

constexpr double kFading = 1 - 1.0 / 512;
// The typical costs count as one sample of this many frames, and one of this many bytes. That
// decides the fit where all samples have the same mix of the two.
constexpr double kPriorFrames = 4;
constexpr double kPriorBytes = 128 * kKiB;
// Neither part of the fit falls below this much of its typical value.
constexpr double kMin = 0.05;
// Where chunks have one small size, the fit charges most of their cost to their bytes, which would
// keep them small. So a frame costs as much as this many bytes, as far as that is plausible.
constexpr double kBytesWorthFrame = 16 * kKiB;
constexpr double kMaxPlausibleSeconds = 20e-6;

}  // namespace

void CostMeter::CountArrival(size_t bytes, absl::Duration time) {
  arrived_bytes_ = kFading * arrived_bytes_ + static_cast<double>(bytes);
  arrival_seconds_ = kFading * arrival_seconds_ + absl::ToDoubleSeconds(time);
}

void CostMeter::EndTurn(absl::Duration thread_time) {
  longest_turn_ = std::max(longest_turn_, thread_time - std::exchange(turn_ended_, thread_time));
  if (frames_ + bytes_ == 0) return;
  const double t = absl::ToDoubleSeconds(thread_time - std::exchange(thread_time_, thread_time));
  const double f = std::exchange(frames_, 0);
  const double b = std::exchange(bytes_, 0);
  if (t < 0) return;  // The first turn has no earlier reading to subtract.
  ff_ = kFading * ff_ + f * f;
  fb_ = kFading * fb_ + f * b;
  bb_ = kFading * bb_ + b * b;
  ft_ = kFading * ft_ + f * t;
  bt_ = kFading * bt_ + b * t;
}

void CostMeter::SampleWaiting(absl::Duration running, absl::Duration waiting) {
  const auto add = [](double& recent, absl::Duration& last, absl::Duration total) {
    recent =
        0.75 * recent + std::max(0.0, absl::ToDoubleSeconds(total - std::exchange(last, total)));
  };
  add(recent_running_, running_, running);
  add(recent_waiting_, waiting_, waiting);
}

StageCost CostMeter::Estimate() const {
  const double crowding = 1 + recent_waiting_ / (recent_running_ + 1e-4);
  const LinearCost typical = StageCost().frame;
  const double ff = ff_ + kPriorFrames * kPriorFrames;
  const double bb = bb_ + kPriorBytes * kPriorBytes;
  const double ft = ft_ + kPriorFrames * kPriorFrames * typical.each;
  const double bt = bt_ + kPriorBytes * kPriorBytes * typical.per_byte;
  const double determinant = ff * bb - fb_ * fb_;
  const double per_byte = (bt * ff - ft * fb_) / determinant;
  const double each = std::max((ft * bb - bt * fb_) / determinant,
                               std::min(kBytesWorthFrame * per_byte, kMaxPlausibleSeconds));
  return {.frame = {static_cast<float>(std::max(kMin * typical.each, each)),
                    static_cast<float>(std::max(kMin * typical.per_byte, per_byte))},
          .wire_per_byte =
              static_cast<float>(arrival_seconds_ / crowding / (arrived_bytes_ + kPriorBytes)),
          .crowding = static_cast<float>(crowding)};
}

}  // namespace banyan::net
