// One rank's call of a collective, and how it is checked.
//
// Every collective works on one whole vector, which is divided into a part for each rank. That rank
// reduces or gathers its part, and is the root of the trees that carry it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "net/wire/byte_ranges.h"
#include "net/wire/frame.h"

namespace banyan::collective {

using Range = net::ByteRanges::Range;

// So many of a group's collectives may be under way at once.
inline constexpr uint32_t kWindow = 64;
inline constexpr uint64_t kMaxVectorBytes = 512 * kGiB;

enum class Kind : uint8_t { kAllReduce, kBroadcast, kAllGather, kReduceScatter, kBarrier };

// What all ranks must give alike. It travels as it is.
struct Signature {
  Kind kind = Kind::kBarrier;
  net::Reduction reduction = net::Reduction::kNone;
  kernels::ElementType type = kernels::ElementType::kUInt8;
  kernels::Codec codec = kernels::Codec::kDense;
  uint32_t source = 0;  // A broadcast comes from this place in the group.
  uint64_t bytes = 0;   // This is the size of the whole vector.
  uint64_t parts = 0;   // It stands for the sizes of parts that differ, and is otherwise 0.
  // The caller may have types that Banyan only copies, and so knows by their size alone.
  std::array<char, 24> type_name{};

  bool reduces() const { return kind == Kind::kAllReduce || kind == Kind::kReduceScatter; }
  bool goes_up() const { return kind != Kind::kAllGather; }
  bool goes_down() const { return kind != Kind::kReduceScatter; }
  // A small one travels within its roll call, and needs neither a plan nor a grant.
  bool IsSmall(size_t ranks) const;
  // "an all-reduce (sum) of 1024 float32".
  std::string Describe() const;

  bool operator==(const Signature&) const = default;
};
static_assert(std::has_unique_object_representations_v<Signature>);

// A call as the caller makes it. An all-reduce and a broadcast have only an output.
struct Arguments {
  Kind kind = Kind::kBarrier;
  kernels::ElementType type = kernels::ElementType::kUInt8;
  std::string_view type_name;  // If it is empty, the type's own counts.
  net::Reduction reduction = net::Reduction::kNone;
  int64_t source = 0;
  std::span<const std::byte> input;
  std::span<std::byte> output;
  std::span<const uint64_t> counts;  // They give each part's elements. With none, all are equal.
};

struct Call {
  Signature signature;
  std::vector<uint64_t> bounds;  // Part i has the bytes from bounds[i] to bounds[i + 1].
  // This rank gives one range of the vector and gets another. Either may be empty, and they share
  // memory only where they share bytes of the vector.
  Range gives;
  Range gets;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  bool permanent = false;  // The two lie in memory that is never unmapped.

  // `codec` is the group's. It applies to large sums and means of the types that it takes.
  static absl::StatusOr<Call> Check(const Arguments& arguments, uint32_t place, uint32_t ranks,
                                    kernels::Codec codec);

  Range Part(size_t place) const { return {bounds[place], bounds[place + 1]}; }
  // Whether one of the two writes memory that the other uses.
  bool Conflicts(const Call& other) const;
};

}  // namespace banyan::collective
