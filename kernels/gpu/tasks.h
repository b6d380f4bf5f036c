// Tasks say what the GPU's kernels are to do. A task is one chunk, and a launch takes an array of
// tasks of one kind, so that chunks of many tensors share it. A kind has up to two kernels: first
// kSlices, with a thread block for each slice of each task, and then kChunks, with one for each
// task. Arrays need only their element's alignment, but for scratch memory, pages and messages,
// which need 32 bytes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/codec_format.h"
#include "kernels/optimizer.h"

namespace banyan::kernels {

inline constexpr uint32_t kTeamThreads = 256;
// A block works on a tile of elements at a time, which is also a page of feedback.
inline constexpr uint32_t kTile = 4096;
inline constexpr uint32_t kSlice = 4 * kTile;

// Every message but a dense one opens with the chunk's count. A list then has its count of entries.
inline constexpr uint32_t kCountBytes = 4;
inline constexpr uint32_t kListHeadBytes = 8;

// A GPU's memory moves in sectors of 32 bytes.
constexpr size_t RoundUpTo32(size_t bytes) { return (bytes + 31) / 32 * 32; }
constexpr uint32_t SlicesIn(uint32_t count) { return (count + kSlice - 1) / kSlice; }

// Top-k samples a chunk for its threshold, in quads, since a lone element would cost a sector too.
// More quads would cost as many bytes as the candidates that they spare.
inline constexpr uint32_t kSamples = kTile;
// Each quad has its own stretch of the chunk, so a warp's lie in few pages. Within those, steps of
// the golden ratio line up with no row length.
constexpr uint32_t PlaceOfSample(uint32_t sample, uint32_t count) {
  const uint32_t quad = sample / 4;
  const uint32_t within = (quad + 1) * 0x9e3779b9U;
  const uint64_t fraction = (uint64_t{quad} << 32 | within) / (kSamples / 4);
  return 4 * (fraction * (count / 4) >> 32) + sample % 4;
}

constexpr bool IsList(Codec codec) { return codec == Codec::kSparse || codec == Codec::kChanges; }
constexpr bool HasBlocks(Codec codec) { return codec >= Codec::kSign && codec <= Codec::kInt8; }

// Returns how many bytes of a message come before its codes or values.
constexpr uint32_t HeadBytes(Codec codec, uint32_t count) {
  if (codec == Codec::kDense) return 0;
  if (IsList(codec)) return kListHeadBytes;
  if (codec == Codec::kZeroBlocks) return kCountBytes + BlockMapBytes(count);
  return kCountBytes + (HasBlocks(codec) ? 2 * BlocksIn(count) : 0);
}

// A message starts this far into its room, so that what follows its head is aligned.
constexpr uint32_t MessageOffset(Codec codec, uint32_t count) {
  return RoundUpTo32(HeadBytes(codec, count)) - HeadBytes(codec, count);
}

// A PagedArray is one of a tensor's arrays of feedback. A chunk that has a NaN must leave it as it
// was, and that shows only once all of the chunk has been read. So the new values go to spare
// pages, which then trade places with the old in the two tables. A null entry stands for the page
// at that place in the array.
struct PagedArray {
  std::byte* array = nullptr;  // The array is null if the task has no such feedback.
  std::byte** pages = nullptr;
  std::byte* spare_array = nullptr;
  std::byte** spare_pages = nullptr;

  constexpr explicit operator bool() const { return array != nullptr; }
};

// A SliceReport has one slice's largest magnitude and histogram, for an EncodeTask.
struct alignas(32) SliceReport {
  uint32_t largest;
  alignas(32) uint16_t bins[kBins];
};

struct EncodeResult {
  uint32_t offset = 0;  // The message starts this far into `out`.
  uint32_t bytes = 0;
  Codec codec = Codec::kDense;
  bool cleared = false;  // The residual is zero now.
  bool sampled = false;  // The histogram has been written.
};

// An EncodeTask writes the same message, and leaves the same state, as compress/feedback.h does.
struct EncodeTask {
  static constexpr const char* kSlices = "banyan_encode_slices";
  static constexpr const char* kChunks = "banyan_encode_chunks";

  constexpr bool has_feedback() const {
    return (residual || estimate) && codec != Codec::kZeroBlocks;
  }
  constexpr uint32_t slices() const {
    return has_feedback() && !IsList(codec) ? SlicesIn(count) : 0;
  }
  static constexpr bool needs_chunk() { return true; }

  constexpr uint32_t dense_bytes() const { return count * FloatSize(type); }
  constexpr size_t out_bytes() const {
    return RoundUpTo32(HeadBytes(codec, count)) + dense_bytes();
  }
  // Returns how many candidates for a list there is room for. Top-k's threshold seldom passes more.
  constexpr uint32_t candidates() const {
    return codec == Codec::kSparse ? std::min(count, 2 * kept + count / 32 + 2048) : count;
  }
  constexpr size_t scratch_bytes() const {
    if (!IsList(codec)) return slices() * sizeof(SliceReport);
    const size_t message = codec == Codec::kSparse ? kListHeadBytes + size_t{5} * kept : SIZE_MAX;
    return 2 * RoundUpTo32(size_t{4} * candidates()) +
           RoundUpTo32(32 + std::min<size_t>(message, dense_bytes()));
  }
  constexpr uint32_t spare_pages() const { return has_feedback() ? count / kTile : 0; }

  const std::byte* values = nullptr;
  // A lossy codec needs a residual or an estimate.
  PagedArray residual;  // The residual is of float32.
  PagedArray estimate;  // The estimate is in the tensor's type.
  PagedArray momentum;  // The momentum is of float32. It smooths what the estimate follows.
  uint64_t offset = 0;  // The chunk starts at this element of those three.
  const std::byte* common = nullptr;  // kChanges compares the values with these.
  std::byte* scratch = nullptr;

  // The next three point into pinned memory.
  std::byte* out = nullptr;
  EncodeResult* result = nullptr;
  uint16_t* histogram = nullptr;  // The histogram may be null.

  uint32_t first_spare = 0;  // The task's own spare pages start here. No other task shares them.
  uint32_t count = 0;
  uint32_t kept = 0;  // kSparse keeps this many.
  uint32_t seed = 0;
  ElementType type = ElementType::kFloat32;
  Codec codec = Codec::kDense;
};

// With an estimate, a DecodeTask does what Estimate::Apply does for a message that may enter the
// estimate. Without one, it does what Encoder::Decode does.
struct DecodeTask {
  static constexpr const char* kSlices = "banyan_decode_slices";
  static constexpr const char* kChunks = "banyan_decode_chunks";

  constexpr uint32_t slices() const {
    return IsList(codec) && target == nullptr ? 0 : SlicesIn(count);
  }
  constexpr bool needs_chunk() const { return IsList(codec); }

  // The message is pinned, at its MessageOffset. It has passed Message::Parse.
  const std::byte* message = nullptr;
  std::byte* estimate = nullptr;
  std::byte* target = nullptr;  // The target gets the values. With an estimate, it may be null.

  uint32_t message_bytes = 0;
  uint32_t count = 0;
  ElementType type = ElementType::kFloat32;
  Codec codec = Codec::kDense;
};

// A SumTask computes out = first_weight * first + second_weight * second, in float32.
struct SumTask {
  static constexpr const char* kSlices = "banyan_sum";

  constexpr uint32_t slices() const { return SlicesIn(count); }

  const std::byte* first = nullptr;
  const std::byte* second = nullptr;  // `second`, `out` and `largest` may be null.
  std::byte* out = nullptr;
  // `largest` gets each slice's largest magnitude, which is finite only if all of its sum is.
  float* largest = nullptr;

  float first_weight = 1;
  float second_weight = 1;
  uint32_t count = 0;
  ElementType type = ElementType::kFloat32;
  ElementType out_type = ElementType::kFloat32;
};

// A StepTask does what OptimizerStep does. All arrays but `value` are of float32.
struct StepTask {
  static constexpr const char* kSlices = "banyan_step";

  constexpr uint32_t slices() const { return SlicesIn(count); }

  const std::byte* gradient = nullptr;
  std::byte* parameters = nullptr;
  std::byte* first_moment = nullptr;
  std::byte* second_moment = nullptr;
  std::byte* value = nullptr;  // If set, `value` gets the new parameters in the tensor's type.

  StepFactors factors;
  uint32_t count = 0;
  ElementType type = ElementType::kFloat32;
};

inline constexpr std::array kKernelNames = {SumTask::kSlices,    StepTask::kSlices,
                                            EncodeTask::kSlices, EncodeTask::kChunks,
                                            DecodeTask::kSlices, DecodeTask::kChunks};

}  // namespace banyan::kernels
