// A Call is one rank's call of a collective, with the checks that it must pass.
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

// At most this many of a group's collectives may be under way at once.
inline constexpr uint32_t kWindow = 64;
inline constexpr uint64_t kMaxVectorBytes = 512 * kGiB;

enum class Kind : uint8_t { kAllReduce, kBroadcast, kAllGather, kReduceScatter, kBarrier };

// A Signature is what all ranks must give alike. It is sent as raw bytes.
struct Signature {
  Kind kind = Kind::kBarrier;
  net::Reduction reduction = net::Reduction::kNone;
  kernels::ElementType type = kernels::ElementType::kUInt8;
  kernels::Codec codec = kernels::Codec::kDense;
  uint32_t source = 0;  // A broadcast comes from this place in the group.
  uint64_t bytes = 0;
  uint64_t parts = 0;  // This hashes the parts' sizes where they differ, and is otherwise 0.
  // The caller may have types that Banyan only copies, and so knows by their size alone.
  std::array<char, 24> type_name{};

  bool reduces() const { return kind == Kind::kAllReduce || kind == Kind::kReduceScatter; }
  bool goes_up() const { return kind != Kind::kAllGather; }
  bool goes_down() const { return kind != Kind::kReduceScatter; }
  // A small collective travels within its negotiation, and needs neither a plan nor a grant.
  bool IsSmall(size_t ranks) const;
  // Returns text such as "an all-reduce (sum) of 1024 float32".
  std::string Describe() const;

  bool operator==(const Signature&) const = default;
};
static_assert(std::has_unique_object_representations_v<Signature>);

// Arguments hold a call as the caller makes it. An all-reduce and a broadcast have only an output.
struct Arguments {
  Kind kind = Kind::kBarrier;
  kernels::ElementType type = kernels::ElementType::kUInt8;
  std::string_view type_name;  // An empty name stands for that of `type`.
  net::Reduction reduction = net::Reduction::kNone;
  int64_t source = 0;
  std::span<const std::byte> input;
  std::span<std::byte> output;
  std::span<const uint64_t> counts;  // Part i has counts[i] elements, or all parts are equal.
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
  bool permanent = false;  // The input and output lie in memory that is never unmapped.

  // `codec` is the group's codec, which applies to large sums and means of the types that it takes.
  static absl::StatusOr<Call> Check(const Arguments& arguments, uint32_t place, uint32_t ranks,
                                    kernels::Codec codec);

  Range Part(size_t place) const { return {bounds[place], bounds[place + 1]}; }
  // Returns whether one of the two calls writes memory that the other uses.
  bool Conflicts(const Call& other) const;
};

}  // namespace banyan::collective
