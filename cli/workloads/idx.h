// An MNIST-style data set is four IDX files in one folder, plain or gzipped.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace banyan::cli {

inline constexpr int kImagePixels = 28 * 28;
inline constexpr int kClasses = 10;

struct LabelledImages {
  std::vector<uint8_t> pixels;  // Each image has kImagePixels bytes.
  std::vector<uint8_t> labels;  // Each label is below kClasses. There is at least one.
};

struct DataSet {
  LabelledImages train;
  LabelledImages test;
};

// A missing or damaged file is InvalidArgument, with its path and the cause.
absl::StatusOr<DataSet> LoadDataSet(const std::string& folder);

}  // namespace banyan::cli
