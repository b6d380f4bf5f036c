#include "server/state/row_table.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/text.h"

namespace banyan::server {
namespace {

constexpr size_t kSlabBytes = 32 * kMiB;  // A slab has at most this many bytes of values.
constexpr size_t kCacheLine = 64;

// Rows are read at random, so with small pages each costs a walk of the page tables. It is only
// advice, which a system may refuse.
void PreferHugePages(std::byte* start, size_t bytes) {
  const size_t before = reinterpret_cast<uintptr_t>(start) % static_cast<size_t>(getpagesize());
  madvise(start - before, before + bytes, MADV_HUGEPAGE);
}

}  // namespace

RowTable::RowTable(model::TableSpec spec, const kernels::OptimizerSettings& optimizer,
                   model::KeyRange range)
    : spec_(std::move(spec)),
      arrays_(kRowValues + 1 + optimizer.moments()),
      initial_sum_(optimizer.moments() == 1 ? static_cast<float>(optimizer.initial_sum) : 0),
      range_(range),
      slab_bits_(static_cast<int>(std::bit_width(kSlabBytes / spec_.row_bytes())) - 1) {}

void RowTable::Find(std::span<const uint64_t> keys, int arrays, uint32_t* rows) const {
  for (const uint64_t key : keys) index_.PartFor(key).prefetch(key);
  const size_t bytes = std::min(spec_.row_bytes(), 8 * kCacheLine);
  for (const uint64_t key : keys) {
    const KeyIndex::Part& part = index_.PartFor(key);
    const auto found = part.find(key);
    const uint32_t row = *rows++ = found == part.end() ? kNone : found->second;
    for (int array = kRowValues; row != kNone && array < arrays; ++array) {
      for (size_t offset = 0; offset < bytes; offset += kCacheLine)
        __builtin_prefetch(At(row, kRowArrays[array]) + offset);
    }
  }
}

void RowTable::Initialize(uint64_t key, RowArray array, float* out) const {
  if (array == kRowValues) return model::InitialRow(spec_, key, out);
  std::fill_n(out, spec_.width, array == kRowFirstMoment ? initial_sum_ : 0);
}

void RowTable::Read(std::span<const uint64_t> keys, float* out) const {
  std::array<uint32_t, kBatch> rows{};
  for (size_t first = 0; first < keys.size(); first += kBatch) {
    const std::span batch = keys.subspan(first, std::min(kBatch, keys.size() - first));
    Find(batch, kRowValues + 1, rows.data());
    for (size_t index = 0; index < batch.size(); ++index, out += spec_.width) {
      if (rows[index] == kNone) {
        Initialize(batch[index], kRowValues, out);
      } else {
        std::memcpy(out, At(rows[index], kRowValues), spec_.row_bytes());
      }
    }
  }
}

uint32_t RowTable::Make(uint64_t key) {
  if (rows_ == kNone) return kNone;
  if (rows_ >> slab_bits_ == slabs_.size()) {
    Slab slab;
    const size_t bytes = (sizeof key + spec_.row_bytes() * (arrays_ - 1)) << slab_bits_;
    std::byte* start = slab.memory.At(0, bytes).value_or(nullptr);
    if (start == nullptr) return kNone;
    // A small table would be mostly padding.
    if (!slabs_.empty()) PreferHugePages(start, bytes);
    for (int array = 0; array < arrays_; ++array)
      slab.starts[array] = std::exchange(start, start + (BytesIn(kRowArrays[array]) << slab_bits_));
    slabs_.push_back(std::move(slab));
  }
  const auto [entry, added] = index_.PartFor(key).try_emplace(key, rows_);
  if (!added) return entry->second;
  std::memcpy(At(rows_, kKeys), &key, sizeof key);
  for (int array = kRowValues; array < arrays_; ++array)
    Initialize(key, kRowArrays[array], Floats(rows_, kRowArrays[array]));
  return rows_++;
}

bool RowTable::Step(std::span<const uint64_t> keys, const float* gradients,
                    const kernels::OptimizerSettings& settings, uint64_t room, Snapshot* snapshot) {
  const uint64_t max_rows = rows_ + room;
  bool all = true;
  std::array<uint32_t, kBatch> rows{};
  std::array<kernels::OptimizerArrays, kBatch> steps{};
  for (size_t first = 0; first < keys.size(); first += kBatch) {
    const std::span batch = keys.subspan(first, std::min(kBatch, keys.size() - first));
    Find(batch, arrays_, rows.data());
    size_t count = 0;
    for (size_t index = 0; index < batch.size(); ++index) {
      const bool fresh = rows[index] == kNone;
      const uint32_t row = fresh && rows_ < max_rows ? Make(batch[index]) : rows[index];
      all &= row != kNone;
      if (row == kNone) continue;
      steps[count++] = {Floats(row, kRowValues), Floats(row, kRowFirstMoment),
                        Floats(row, kRowSecondMoment), gradients + (first + index) * spec_.width,
                        static_cast<size_t>(spec_.width)};
      for (int array = kRowValues; snapshot != nullptr && !fresh && array < arrays_; ++array) {
        snapshot->Preserve(slabs_[row >> slab_bits_].starts[array], OffsetOf(row, kRowValues),
                           spec_.row_bytes());
      }
    }
    kernels::StepRows(settings, steps_, steps.data(), count);
  }
  return all;
}

TableState RowTable::State() const {
  TableState state{.steps = steps_, .rows = rows_};
  for (uint64_t first = 0; first < rows_; first += uint64_t{1} << slab_bits_) {
    const uint64_t count = std::min(rows_ - first, uint64_t{1} << slab_bits_);
    for (const RowArray array : std::span(kRowArrays).first(arrays_))
      state.arrays[array].emplace_back(At(first, array), count * BytesIn(array));
  }
  return state;
}

uint64_t RowTable::KeyAt(uint64_t row) const {
  uint64_t key = 0;
  std::memcpy(&key, At(row, kKeys), sizeof key);
  return key;
}

void RowTable::ReadRow(uint64_t key, RowArray array, float* out) const {
  uint32_t row = kNone;
  Find({&key, 1}, 0, &row);
  if (row == kNone) return Initialize(key, array, out);
  std::memcpy(out, At(row, array), spec_.row_bytes());
}

bool RowTable::WriteRow(uint64_t key, RowArray array, const float* values, bool has_room,
                        Snapshot* snapshot) {
  uint32_t row = kNone;
  Find({&key, 1}, 0, &row);
  if (row == kNone && has_room) row = Make(key);
  if (row == kNone) return false;
  if (snapshot != nullptr)
    snapshot->Preserve(slabs_[row >> slab_bits_].starts[array], OffsetOf(row, array),
                       spec_.row_bytes());
  std::memcpy(At(row, array), values, spec_.row_bytes());
  return true;
}

void RowTable::Clear(Snapshot* snapshot) {
  if (snapshot != nullptr) {
    for (Slab& slab : std::exchange(slabs_, {})) snapshot->Adopt(std::move(slab.memory));
  }
  index_ = {};
  rows_ = 0;
}

absl::Status RowTable::Intake::TakeKeys(std::string_view bytes, uint64_t room) {
  const uint64_t max_rows = table_->rows_ + room;
  for (uint64_t key = 0; bytes.size() >= sizeof key; bytes.remove_prefix(sizeof key)) {
    std::memcpy(&key, bytes.data(), sizeof key);
    const bool own = table_->range_.Has(key);
    places_.push_back(own && table_->rows_ < max_rows ? table_->Make(key) : kNone);
    if (own && places_.back() == kNone) {
      return absl::ResourceExhaustedError(
          absl::StrCat("its --shard-memory has no room for the rows of table ",
                       Quoted(table_->spec_.name), "; spread them over more shards"));
    }
  }
  return absl::OkStatus();
}

absl::Status RowTable::Intake::Take(RowArray array, uint64_t offset, std::string_view bytes,
                                    uint64_t room) {
  const size_t size = table_->BytesIn(array);
  const uint64_t known = places_.size() * size;
  if (array == kKeys && offset == known && bytes.size() % size == 0) return TakeKeys(bytes, room);
  if (array == kKeys || array >= table_->arrays_ || offset > known || bytes.size() > known - offset)
    return absl::DataLossError("the rows of table " + Quoted(table_->spec_.name) + " lack keys");
  while (!bytes.empty()) {
    const size_t count = std::min(size - offset % size, bytes.size());
    if (const uint32_t row = places_[offset / size]; row != kNone)
      std::memcpy(table_->At(row, array) + offset % size, bytes.data(), count);
    offset += count;
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

}  // namespace banyan::server
