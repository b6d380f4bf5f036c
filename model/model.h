// A Model is what a job declares: tensors, tables, and an optimizer for each parameter group.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/ids.h"
#include "base/units.h"
#include "kernels/element_type.h"
#include "kernels/optimizer.h"

namespace banyan::model {

inline constexpr size_t kMaxTensors = 100'000;
inline constexpr size_t kMaxTensorNameBytes = 512;
inline constexpr size_t kMaxDimensions = 16;
inline constexpr size_t kMaxGroups = 1024;
inline constexpr uint32_t kPriorities = 4;
inline constexpr uint32_t kMaxLanes = kPriorities + 1;
inline constexpr size_t kMaxTables = 4096;
inline constexpr int64_t kMaxRowWidth = 65'536;
inline constexpr uint64_t kMaxModelBytes = 4096 * kGiB;

struct TensorSpec {
  std::string name;
  kernels::ElementType type = kernels::ElementType::kFloat32;
  std::vector<int64_t> shape;  // A scalar has an empty shape.
  uint32_t group = 0;
  // If set, rank 0 supplies a first value. Otherwise the tensor starts as zeros.
  bool has_initial_value = false;
  // The tensor's chunks travel in the lane of this number, and overtake those of lower priorities.
  uint32_t priority = 0;
  bool exact = false;  // An exact tensor is never compressed.
  // A scratch tensor can only be all-reduced or broadcast, and is no part of the job's state or of
  // its checkpoints. Scratch tensors come after all others.
  bool scratch = false;

  uint64_t elements() const;
  uint64_t bytes() const { return elements() * kernels::ElementSize(type); }

  bool operator==(const TensorSpec&) const = default;
};

// A table has rows of float32 under 64-bit keys.
struct TableSpec {
  std::string name;
  int64_t width = 0;
  uint32_t group = 0;
  // A new row is uniform between -scale and scale, as its key and the seed decide.
  float scale = 0;
  uint64_t seed = 0;
  uint64_t max_bytes = 0;  // The limit is over all shards. With 0, only their own memory limits it.

  size_t row_bytes() const { return width * sizeof(float); }

  bool operator==(const TableSpec&) const = default;
};

struct Model {
  std::vector<TensorSpec> tensors;
  // Each parameter group has an optimizer. A job that never pushes gradients has none.
  std::vector<kernels::OptimizerSettings> optimizers;
  std::vector<TableSpec> tables;
  // Workers may read and write the shards' state between rounds.
  bool state_access = false;

  // Returns the size of the tensors that are not scratch.
  uint64_t bytes() const;
  // Returns whether the last lane carries rows and requests, and no tensors.
  bool has_request_lane() const { return state_access || !tables.empty(); }
  // Counts a lane for each priority up to the highest in use, and the request lane if there is one.
  uint32_t lanes() const;
};

// Checks the limits above, that names are distinct, and that optimizer settings are in range.
// The rest of Banyan takes a Model that has passed.
absl::Status Validate(const Model& model);

// Checks that a parameter group can change to `settings` and keep the optimizer state that it has.
absl::Status ValidateChange(const Model& model, size_t group,
                            const kernels::OptimizerSettings& settings);

// Returns OK if the declarations match, or else an error with both names and the first difference.
absl::Status CompareDeclarations(std::string_view who_a, const Model& a, std::string_view who_b,
                                 const Model& b);

}  // namespace banyan::model
