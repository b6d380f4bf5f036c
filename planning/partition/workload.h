// A Workload is a profile with a batch to train on. It is a plain value that lists the ways to
// divide the batch, and gives what any run of layers then costs, in constant time.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/partition/profile.h"
#include "planning/partition/schedule.h"

namespace banyan::partition {

inline constexpr uint32_t kMaxMicroBatches = 16'384;

struct Terms {
  uint32_t batch = 0;  // The batch is over all replicas.
  uint32_t replicas = 1;
  uint32_t stages = 0;
  Schedule schedule = Schedule::kGPipe;
  double parameter_copies = 4;  // The default counts weights, gradients and Adam's two moments.
};

// A Batching divides each replica's part of the batch into `count` micro-batches of `size`.
struct Batching {
  uint32_t count = 0;
  uint32_t size = 0;
  // Costs are interpolated, `toward` of the way from the profile's size `below` to size `above`.
  size_t below = 0;
  size_t above = 0;
  double toward = 0;
};

class Workload {
 public:
  // Refuses terms that leave no choice at all.
  static absl::StatusOr<Workload> Make(const Profile& profile, const Terms& terms);

  const Terms& terms() const { return terms_; }
  uint32_t layers() const { return parameter_bytes_.size() - 1; }
  // The batchings are ordered by rising count.
  const std::vector<Batching>& batchings() const { return batchings_; }

  double ParameterBytes(uint32_t first, uint32_t end) const {
    return parameter_bytes_[end] - parameter_bytes_[first];
  }
  // Returns the sums over the layers below `cut`, and the activation that crosses it.
  Sample UpTo(const Batching& batching, uint32_t cut) const {
    const Sample& low = sums_[batching.below][cut];
    if (batching.toward == 0) return low;
    const Sample& high = sums_[batching.above][cut];
    const auto mix = [&](double Sample::* field) {
      return (1 - batching.toward) * low.*field + batching.toward * high.*field;
    };
    return {mix(&Sample::forward_s), mix(&Sample::backward_s), mix(&Sample::activation_bytes),
            mix(&Sample::saved_bytes)};
  }

 private:
  Terms terms_;
  std::vector<Batching> batchings_;
  std::vector<double> parameter_bytes_;    // The sums are indexed by cut.
  std::vector<std::vector<Sample>> sums_;  // The indices are the profile's size, and then the cut.
};

}  // namespace banyan::partition
