// A RowTable holds one shard's rows of one table, with their optimizer state. Rows lie in slabs in
// the order in which they were made, and never move, so growing copies nothing. One thread at a
// time may call the table.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "memory/zeroed_array.h"
#include "model/layout.h"
#include "model/model.h"
#include "server/state/key_index.h"
#include "server/state/snapshot.h"

namespace banyan::server {

class RowTable {
 public:
  RowTable(model::TableSpec spec, const kernels::OptimizerSettings& optimizer,
           model::KeyRange range);

  const model::TableSpec& spec() const { return spec_; }
  uint64_t rows() const { return rows_; }
  // Returns a row's bytes as limits count them: its values, its state, its key and its index.
  uint64_t row_cost() const { return spec_.row_bytes() * (arrays_ - 1) + kRowOverhead; }

  // A key that has no row gets the values that its row would start with, and takes no memory.
  void Read(std::span<const uint64_t> keys, float* out) const;

  // The shard calls BeginStep once before a round's calls of Step.
  void BeginStep() { ++steps_; }
  void RaiseSteps(uint64_t steps) { steps_ = std::max(steps_, steps); }
  // Steps the rows of `keys`, which are distinct. Makes no more than `room` rows, and returns false
  // where some key had to go without. `snapshot` may be null.
  bool Step(std::span<const uint64_t> keys, const float* gradients,
            const kernels::OptimizerSettings& settings, uint64_t room, Snapshot* snapshot);

  TableState State() const;

  // The next methods serve a worker's access, one row at a time. `snapshot` may be null.
  uint64_t steps() const { return steps_; }
  void SetSteps(uint64_t steps) { steps_ = steps; }
  bool Keeps(RowArray array) const { return array < arrays_; }
  uint64_t KeyAt(uint64_t row) const;
  void ReadRow(uint64_t key, RowArray array, float* out) const;
  // Returns false where the key has no row, and cannot get one.
  bool WriteRow(uint64_t key, RowArray array, const float* values, bool has_room,
                Snapshot* snapshot);
  // Removes all rows. Their memory goes to the snapshot, or else stays for the next ones.
  void Clear(Snapshot* snapshot);

  // An Intake takes in those of another table's rows that belong to this shard, array by array.
  class Intake {
   public:
    explicit Intake(RowTable& table) : table_(&table) {}

    // All the keys come first, in order, and whole. Take fails past `room` new rows.
    absl::Status Take(RowArray array, uint64_t offset, std::string_view bytes, uint64_t room);

   private:
    absl::Status TakeKeys(std::string_view bytes, uint64_t room);

    RowTable* table_;
    std::deque<uint32_t> places_;  // Each of the other table's rows has its place here.
  };

 private:
  static constexpr uint64_t kRowOverhead = 48;
  static constexpr uint32_t kNone = UINT32_MAX;
  // This many keys are looked for at once, to overlap their cache misses.
  static constexpr size_t kBatch = 64;

  struct Slab {
    memory::ZeroedArray memory;
    std::array<std::byte*, kRowArrays.size()> starts{};
  };

  size_t BytesIn(RowArray array) const {
    return array == kKeys ? sizeof(uint64_t) : spec_.row_bytes();
  }
  size_t OffsetOf(uint32_t row, RowArray array) const {
    return (row & ((1U << slab_bits_) - 1)) * BytesIn(array);
  }
  std::byte* At(uint32_t row, RowArray array) const {
    return slabs_[row >> slab_bits_].starts[array] + OffsetOf(row, array);
  }
  float* Floats(uint32_t row, RowArray array) const {
    return array < arrays_ ? reinterpret_cast<float*>(At(row, array)) : nullptr;
  }
  // Finds the keys' rows, and prefetches the first `arrays` of each row that it finds.
  void Find(std::span<const uint64_t> keys, int arrays, uint32_t* rows) const;
  // Makes a row, which starts as Initialize says. Returns kNone where the system has no memory.
  uint32_t Make(uint64_t key);
  // Writes what the array holds for a key that has had no step.
  void Initialize(uint64_t key, RowArray array, float* out) const;

  model::TableSpec spec_;
  int arrays_;
  float initial_sum_;
  model::KeyRange range_;
  int slab_bits_;
  KeyIndex index_;
  std::vector<Slab> slabs_;
  uint64_t rows_ = 0;
  uint64_t steps_ = 0;
};

}  // namespace banyan::server
