// A Profile says what a model's layers cost at several micro-batch sizes. A JSON file holds it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/units.h"

namespace banyan::partition {

inline constexpr uint64_t kMaxProfileBytes = 256 * kMiB;
inline constexpr size_t kMaxLayers = 1'000'000;
inline constexpr size_t kMaxSizes = 1024;
inline constexpr uint32_t kMaxBatch = 1 << 30;

struct Sample {
  double forward_s = 0;
  double backward_s = 0;
  double activation_bytes = 0;  // The layer's output has this size, and so has its gradient.
  double saved_bytes = 0;       // The layer keeps this much for the backward pass.
};

struct Layer {
  std::string name;
  double parameter_bytes = 0;
  std::vector<Sample> samples;  // The layer has one sample for each of the profile's sizes.
};

struct Profile {
  std::vector<uint32_t> sizes;  // The sizes ascend.
  std::vector<Layer> layers;
};

// An error is InvalidArgument, as "file:line: layer N, 'name': cause".
absl::StatusOr<Profile> ParseProfile(std::string_view bytes, std::string_view file_name);

// Returns text such as "layer 3, 'block1'".
std::string DescribeLayer(size_t index, std::string_view name);

}  // namespace banyan::partition
