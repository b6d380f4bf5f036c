// A shard's state as one round left it, for another thread to read while training goes on. Nothing
// is copied at first: a piece is set aside only when a step is about to change it and it is still
// unread. Any thread may call it.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "base/units.h"

namespace banyan {

// What a shard may keep for a block. The values are in the tensor's type, and the rest in float32.
enum StateArray : uint8_t { kValues, kMaster, kFirstMoment, kSecondMoment };
inline constexpr std::array kStateArrays = {kValues, kMaster, kFirstMoment, kSecondMoment};

// Counted from the start of a tensor.
struct ElementRun {
  uint64_t first = 0;
  uint64_t end = 0;
};

struct BlockState {
  uint32_t block = 0;
  uint64_t steps = 0;             // In whole rounds.
  std::vector<ElementRun> ahead;  // They have had the step of a further round, which was cut short.
  std::array<std::span<std::byte>, kStateArrays.size()> arrays;  // Empty where never used.
};

class Snapshot {
 public:
  static constexpr size_t kPieceBytes = 256 * kKiB;

  explicit Snapshot(std::vector<BlockState> blocks);

  // Only the sizes of their arrays may be used.
  const std::vector<BlockState>& blocks() const { return blocks_; }

  // Comes before a change to these bytes of an array.
  void Preserve(const std::byte* array, size_t offset, size_t bytes);
  // The arrays are about to go, so reading fails from now on.
  void Cancel();

  // The piece that starts at this multiple of kPieceBytes. Each is read once.
  absl::Status Read(const std::byte* array, size_t offset, std::string& out);

 private:
  struct Piece {
    std::string_view live;  // Empty once it has been read or set aside.
    std::string aside;
  };

  const std::vector<BlockState> blocks_;
  std::mutex mutex_;
  absl::flat_hash_map<const std::byte*, std::vector<Piece>> pieces_;  // By array.
};

}  // namespace banyan
