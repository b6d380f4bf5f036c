// A Snapshot is a shard's state as one round left it, for another thread to read while training
// goes on. Nothing is copied at first: a piece is set aside only when a step is about to change it
// and it is still unread. Any thread may call a snapshot.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "base/units.h"
#include "memory/zeroed_array.h"

namespace banyan::server {

// A shard may keep these arrays for a block. The values and the held mean are in the tensor's type,
// and the rest in float32.
enum StateArray : uint8_t { kValues, kMaster, kFirstMoment, kSecondMoment, kHeldMean };
// Checkpoints hold these arrays.
inline constexpr std::array kStateArrays = {kValues, kMaster, kFirstMoment, kSecondMoment};
// Standbys and moves need these arrays.
inline constexpr std::array kLiveArrays = {kValues, kMaster, kFirstMoment, kSecondMoment,
                                           kHeldMean};

// An ElementRun counts elements from the start of a tensor.
struct ElementRun {
  uint64_t first = 0;
  uint64_t end = 0;
};

struct BlockState {
  uint32_t block = 0;
  uint64_t steps = 0;             // Only whole steps count.
  std::vector<ElementRun> ahead;  // These runs have had a further step, which was cut short.
  std::array<std::span<std::byte>, kLiveArrays.size()> arrays;  // An unused array is empty.
};

// A shard keeps these arrays for a table's rows: 64-bit keys, and the rest in float32.
enum RowArray : uint8_t { kKeys, kRowValues, kRowFirstMoment, kRowSecondMoment };
inline constexpr std::array kRowArrays = {kKeys, kRowValues, kRowFirstMoment, kRowSecondMoment};

struct TableState {
  uint64_t steps = 0;
  uint64_t rows = 0;
  // Each array is in parts that lie apart. An array is empty where the optimizer has no use for it.
  std::array<std::vector<std::span<std::byte>>, kRowArrays.size()> arrays;
};

class Snapshot {
 public:
  static constexpr size_t kPieceBytes = 256 * kKiB;

  explicit Snapshot(std::vector<BlockState> blocks, std::vector<TableState> tables = {});

  // Only the sizes of their arrays may be used.
  const std::vector<BlockState>& blocks() const { return blocks_; }
  const std::vector<TableState>& tables() const { return tables_; }

  // The shard calls Preserve before it changes these bytes of an array.
  void Preserve(const std::byte* array, size_t offset, size_t bytes);
  // Returns how many bytes Preserve has copied since the last call.
  uint64_t TakeCopiedBytes() { return copied_bytes_.exchange(0); }
  // Keeps memory that the shard has no more use for, until the snapshot is cancelled.
  void Adopt(memory::ZeroedArray array);
  // The arrays are about to go, so reading fails from now on.
  void Cancel();
  bool cancelled() const { return cancelled_; }

  // Reads the piece that starts at `offset`, a multiple of kPieceBytes. Each piece is read once.
  absl::Status Read(const std::byte* array, size_t offset, std::string& out);

 private:
  struct Piece {
    std::string_view live;  // The view is empty once the piece has been read or set aside.
    std::string aside;
  };

  void Cover(std::span<const std::byte> array);

  const std::vector<BlockState> blocks_;
  const std::vector<TableState> tables_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<uint64_t> copied_bytes_ = 0;
  std::mutex mutex_;
  std::vector<memory::ZeroedArray> adopted_;
  absl::flat_hash_map<const std::byte*, std::vector<Piece>> pieces_;  // The key is the array.
};

}  // namespace banyan::server
