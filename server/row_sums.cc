#include "server/row_sums.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "base/random.h"
#include "base/status.h"
#include "kernels/sum.h"
#include "net/wire/update.h"

namespace banyan {
namespace {

constexpr size_t kKeysInMap = 1 << 19;

}  // namespace

absl::Status RowSums::Add(const Frame& frame) {
  const uint32_t table = frame.header.value;
  std::optional<Rows> rows =
      table < model_.tables.size() ? Rows::In(frame.payload, model_.tables[table]) : std::nullopt;
  if (!rows || frame.ranks.size() != 1) return ProtocolError("rows do not match their table");
  parts_.push_back({table, frame.ranks.front(), frame.header.kind, *std::move(rows)});
  return absl::OkStatus();
}

void RowSums::BeginMerge(const Roll& roll, const IndexSet& ranks) {
  std::ranges::stable_sort(
      parts_, {}, [](const Part& part) { return std::tuple(part.table, part.rank, part.number); });
  const double total = roll.WeightOf(ranks);
  for (Part& part : parts_) part.share = ShareOf(roll.WeightOf(IndexSet::Of(part.rank)), total);
}

absl::Status RowSums::Merge(uint64_t bytes, absl::FunctionRef<absl::Status(Frame)> apply) {
  for (uint64_t done = 0; done < bytes && !parts_.empty();) {
    done += Step();
    if (phase_ != Phase::kDone) continue;
    const uint32_t table = parts_.front().table;
    parts_.erase(parts_.begin(), parts_.begin() + std::ssize(table_));
    phase_ = Phase::kBeginning;
    for (Rows& mean : std::exchange(means_, {}))
      BANYAN_RETURN_IF_ERROR(apply(UpdateOf(UpdateKind::kRows, 0, table, std::move(mean.payload))));
  }
  return absl::OkStatus();
}

uint64_t RowSums::Step() {
  const auto advance = [&](size_t end, Phase then) {
    if (++next_ < end) return;
    next_ = 0;
    phase_ = then;
  };
  if (phase_ == Phase::kBeginning) {
    BeginTable();
    return 0;
  }
  if (phase_ == Phase::kClearing) {
    Numbers& numbers = numbers_[next_];
    numbers.erase(numbers.begin(), numbers.end());
    numbers.reserve(pushed_ / numbers_.size());
    advance(numbers_.size(), Phase::kNumbering);
    return pushed_ / numbers_.size() * sizeof(uint64_t);
  }
  Part& part = table_[next_];
  const uint64_t bytes = part.rows.payload.size();
  if (phase_ == Phase::kNumbering) {
    Number(part);
    advance(table_.size(), Phase::kSumming);
  } else {
    Sum(part);
    part.rows = {};
    advance(table_.size(), Phase::kDone);
  }
  return bytes;
}

void RowSums::BeginTable() {
  table_ = {parts_.begin(), std::ranges::upper_bound(parts_, parts_[0].table, {}, &Part::table)};
  if (table_.front().rank == table_.back().rank && table_.front().share == 1) {
    for (const Part& part : table_) means_.push_back(part.rows);
    phase_ = Phase::kDone;
    return;
  }
  pushed_ = summed_ = distinct_ = begun_ = 0;
  for (const Part& part : table_) pushed_ += part.rows.keys.size();
  numbers_.resize(std::bit_ceil(1 + pushed_ / kKeysInMap));
  places_.clear();
  places_.reserve(pushed_);
  phase_ = Phase::kClearing;
}

void RowSums::Number(const Part& part) {
  const size_t mask = numbers_.size() - 1;
  for (const uint64_t key : part.rows.keys) {
    const auto [entry, added] = numbers_[RandomBits(2, key) & mask].try_emplace(key, distinct_);
    distinct_ += added ? 1 : 0;
    places_.push_back(entry->second);
  }
}

void RowSums::Sum(const Part& part) {
  const TableSpec& table = model_.tables[part.table];
  const size_t in_each = kMiB / Rows::Bytes(table);
  const auto add_mean = [&] {
    means_.push_back(Rows::Take(std::min<size_t>(in_each, distinct_ - begun_), table, pool_));
  };
  if (means_.empty()) add_mean();
  const float* row = part.rows.values;
  for (const uint64_t key : part.rows.keys) {
    const uint32_t number = places_[summed_++];
    if (number / in_each == means_.size()) add_mean();
    Rows& mean = means_[number / in_each];
    float* sum = mean.values + number % in_each * table.width;
    if (number == begun_) {
      mean.keys[begun_++ % in_each] = key;
      Widen(ElementType::kFloat32, {row, part.share}, sum, table.width);
    } else {
      AddScaled(ElementType::kFloat32, {row, part.share}, sum, table.width);
    }
    row += table.width;
  }
}

}  // namespace banyan
