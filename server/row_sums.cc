#include "server/row_sums.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "kernels/sum.h"
#include "net/wire/update.h"

namespace banyan::server {
namespace {

// A part of the index that has grown past this gives its memory back after the merge.
constexpr size_t kMaxSlotsKept = 1 << 15;
// The index is prefetched this many keys ahead, to overlap their cache misses.
constexpr size_t kKeysAhead = 8;

size_t RowsInMean(const model::TableSpec& table) { return kMiB / net::Rows::Bytes(table); }

}  // namespace

absl::Status RowSums::Add(const net::Frame& frame) {
  const uint32_t table = frame.header.value;
  std::optional<net::Rows> rows = table < model_.tables.size()
                                      ? net::Rows::In(frame.payload, model_.tables[table])
                                      : std::nullopt;
  if (!rows || frame.ranks.size() != 1) return net::ProtocolError("rows do not match their table");
  parts_.push_back({table, frame.ranks.front(), frame.header.kind, *std::move(rows)});
  return absl::OkStatus();
}

void RowSums::BeginMerge(const net::Participants& participants, const net::IndexSet& ranks) {
  std::ranges::stable_sort(
      parts_, {}, [](const Part& part) { return std::tuple(part.table, part.rank, part.number); });
  const double total = participants.WeightOf(ranks);
  for (Part& part : parts_)
    part.share = net::ShareOf(participants.WeightOf(net::IndexSet::Of(part.rank)), total);
}

absl::Status RowSums::Merge(TurnBudget& budget, absl::FunctionRef<absl::Status(net::Frame)> apply) {
  while (!budget.spent() && !parts_.empty()) {
    Step(budget);
    if (phase_ != Phase::kDone) continue;
    const uint32_t table = parts_.front().table;
    parts_.erase(parts_.begin(), parts_.begin() + std::ssize(table_));
    phase_ = Phase::kBeginning;
    for (net::Rows& mean : std::exchange(means_, {}))
      BANYAN_RETURN_IF_ERROR(
          apply(net::UpdateOf(net::UpdateKind::kRows, 0, table, std::move(mean.payload))));
  }
  return absl::OkStatus();
}

void RowSums::Step(TurnBudget& budget) {
  if (phase_ == Phase::kBeginning) return BeginTable();
  if (phase_ == Phase::kSumming) {
    Part& part = table_[next_];
    Sum(part);
    budget.SpendOnRows(part.rows.keys.size(), part.rows.payload.size());
    part.rows = {};
    if (++next_ < table_.size()) return;
    TrimLastMean();
    next_ = 0;
    phase_ = Phase::kClearing;
    return;
  }
  KeyIndex::Part& numbers = numbers_.parts()[next_];
  if (numbers.capacity() > kMaxSlotsKept) {
    budget.Spend(numbers.capacity() * sizeof(KeyIndex::Part::value_type));
    numbers = KeyIndex::Part();
  } else if (!numbers.empty()) {
    numbers.erase(numbers.begin(), numbers.end());
  }
  if (++next_ < numbers_.parts().size()) return;
  next_ = 0;
  phase_ = Phase::kDone;
}

void RowSums::BeginTable() {
  table_ = {parts_.begin(), std::ranges::upper_bound(parts_, parts_[0].table, {}, &Part::table)};
  if (table_.front().rank == table_.back().rank && table_.front().share == 1) {
    for (const Part& part : table_) means_.push_back(part.rows);
    phase_ = Phase::kDone;
    return;
  }
  unsummed_ = distinct_ = 0;
  for (const Part& part : table_) unsummed_ += part.rows.keys.size();
  phase_ = Phase::kSumming;
}

void RowSums::Sum(const Part& part) {
  const model::TableSpec& table = model_.tables[part.table];
  const size_t in_each = RowsInMean(table);
  const auto add_mean = [&] {
    means_.push_back(net::Rows::Take(std::min(in_each, unsummed_), table, pool_));
  };
  if (means_.empty()) add_mean();
  const std::span<const uint64_t> keys = part.rows.keys;
  for (size_t index = 0; index < keys.size(); ++index, --unsummed_) {
    if (const size_t ahead = index + kKeysAhead; ahead < keys.size())
      numbers_.PartFor(keys[ahead]).prefetch(keys[ahead]);
    const auto [entry, fresh] = numbers_.PartFor(keys[index]).try_emplace(keys[index], distinct_);
    const uint32_t number = entry->second;
    if (number / in_each == means_.size()) add_mean();
    net::Rows& mean = means_[number / in_each];
    float* sum = mean.values + number % in_each * table.width;
    const kernels::Term row{part.rows.values + index * table.width, part.share};
    if (fresh) {
      mean.keys[distinct_++ % in_each] = keys[index];
      kernels::Widen(kernels::ElementType::kFloat32, row, sum, table.width);
    } else {
      kernels::AddScaled(kernels::ElementType::kFloat32, row, sum, table.width);
    }
  }
}

void RowSums::TrimLastMean() {
  const model::TableSpec& table = model_.tables[table_.front().table];
  const size_t count = distinct_ - (means_.size() - 1) * RowsInMean(table);
  net::Rows& last = means_.back();
  if (count == last.keys.size()) return;
  std::memmove(last.keys.data() + count, last.values, count * table.row_bytes());
  last = net::Rows::In(last.payload.Slice(0, count * net::Rows::Bytes(table)), table)
             .value_or(net::Rows());
}

}  // namespace banyan::server
