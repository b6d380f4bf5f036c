// What the GPU's kernels are asked to do. A launch takes an array of tasks of one kind, and gives
// each a thread block, so that chunks of many tensors share it. A task is one chunk. Its arrays
// need only their element's alignment, but for `scratch` and those in pinned memory, which need 16
// bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/codec_format.h"
#include "kernels/optimizer.h"

namespace banyan::kernels {

inline constexpr uint32_t kTeamThreads = 512;

constexpr size_t RoundUpTo16(size_t bytes) { return (bytes + 15) / 16 * 16; }

struct EncodeResult {
  uint32_t bytes = 0;
  Codec codec = Codec::kDense;
  bool cleared = false;  // The residual is zero now.
  bool sampled = false;  // The histogram has been written.
};

// Writes the same message, and leaves the same state, as compress/feedback.h does.
struct EncodeTask {
  static constexpr const char* kKernel = "banyan_encode";
  static constexpr size_t ScratchBytes(size_t count) { return 2 * RoundUpTo16(4 * count) + 16; }

  const std::byte* values = nullptr;
  // A lossy codec needs a residual or an estimate, and kChanges an estimate, which it only reads.
  std::byte* residual = nullptr;  // The residual is of float32.
  std::byte* estimate = nullptr;  // The estimate is in the tensor's type.
  // The momentum is of float32. It smooths what the estimate follows.
  std::byte* momentum = nullptr;
  std::byte* scratch = nullptr;  // kDense needs none.

  // This memory is pinned, and has room for the dense form. Only the message is written.
  std::byte* out = nullptr;
  EncodeResult* result = nullptr;
  uint16_t* histogram = nullptr;  // May be null.

  uint32_t count = 0;
  uint32_t kept = 0;  // kSparse keeps this many.
  uint32_t seed = 0;
  ElementType type = ElementType::kFloat32;
  Codec codec = Codec::kDense;
};

// With an estimate, it does what Estimate::Apply does. Without one, it does what Encoder::Decode
// does.
struct DecodeTask {
  static constexpr const char* kKernel = "banyan_decode";
  static constexpr size_t ScratchBytes(size_t count, size_t message_bytes) {
    return RoundUpTo16(message_bytes) + BlockMapBytes(count);
  }

  const std::byte* message = nullptr;  // The message is pinned. It has passed Message::Parse.
  std::byte* estimate = nullptr;
  std::byte* target = nullptr;  // Gets the values. May be null where there is an estimate.
  std::byte* scratch = nullptr;

  uint32_t message_bytes = 0;
  uint32_t count = 0;
  ElementType type = ElementType::kFloat32;
  Codec codec = Codec::kDense;
};

// out = first_weight * first + second_weight * second, in float32.
struct SumTask {
  static constexpr const char* kKernel = "banyan_sum";

  const std::byte* first = nullptr;
  const std::byte* second = nullptr;  // These three may be null.
  std::byte* out = nullptr;
  float* largest = nullptr;  // The sum's largest magnitude: finite exactly where all of it is.

  float first_weight = 1;
  float second_weight = 1;
  uint32_t count = 0;
  ElementType type = ElementType::kFloat32;
  ElementType out_type = ElementType::kFloat32;
};

// It does what OptimizerStep does. All arrays but `value` are of float32.
struct StepTask {
  static constexpr const char* kKernel = "banyan_step";

  const std::byte* gradient = nullptr;
  std::byte* parameters = nullptr;
  std::byte* first_moment = nullptr;
  std::byte* second_moment = nullptr;
  std::byte* value = nullptr;  // Gets the new parameters in the tensor's type. May be null.

  StepFactors factors;
  uint32_t count = 0;
  ElementType type = ElementType::kFloat32;
};

}  // namespace banyan::kernels
