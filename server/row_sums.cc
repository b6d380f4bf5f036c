#include "server/row_sums.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "kernels/sum.h"
#include "net/wire/update.h"

namespace banyan {

absl::Status RowSums::Add(const Frame& frame) {
  const uint32_t table = frame.header.value;
  std::optional<Rows> rows =
      table < model_.tables.size() ? Rows::In(frame.payload, model_.tables[table]) : std::nullopt;
  if (!rows || frame.ranks.size() != 1) return ProtocolError("rows do not match their table");
  parts_.push_back({table, frame.ranks.front(), frame.header.kind, *std::move(rows)});
  return absl::OkStatus();
}

absl::Status RowSums::TakeMeans(const Roll& roll, const IndexSet& ranks,
                                absl::FunctionRef<absl::Status(Frame)> apply) {
  std::vector<Part> parts = std::exchange(parts_, {});
  std::ranges::stable_sort(
      parts, {}, [](const Part& part) { return std::tuple(part.table, part.rank, part.number); });
  for (auto first = parts.begin(); first != parts.end();) {
    const auto end = std::ranges::upper_bound(parts, first->table, {}, &Part::table);
    for (Rows& mean : Merge({first, end}, roll, roll.WeightOf(ranks))) {
      BANYAN_RETURN_IF_ERROR(
          apply(UpdateOf(UpdateKind::kRows, 0, first->table, std::move(mean.payload))));
    }
    first = end;
  }
  return absl::OkStatus();
}

std::vector<Rows> RowSums::Merge(std::span<const Part> parts, const Roll& roll, double total) {
  const auto share_of = [&](const Part& part) {
    return ShareOf(roll.WeightOf(IndexSet::Of(part.rank)), total);
  };
  std::vector<Rows> means;
  if (parts.front().rank == parts.back().rank && share_of(parts.front()) == 1) {
    for (const Part& part : parts) means.push_back(part.rows);
    return means;
  }

  // Keys are numbered as they first appear.
  size_t pushed = 0;
  for (const Part& part : parts) pushed += part.rows.keys.size();
  numbers_.erase(numbers_.begin(), numbers_.end());
  numbers_.reserve(pushed);
  places_.clear();
  for (const Part& part : parts) {
    for (const uint64_t key : part.rows.keys)
      places_.push_back(numbers_.try_emplace(key, numbers_.size()).first->second);
  }

  const TableSpec& table = model_.tables[parts.front().table];
  const size_t in_each = kMiB / Rows::Bytes(table);
  for (size_t first = 0; first < numbers_.size() || means.empty(); first += in_each)
    means.push_back(Rows::Take(std::min(in_each, numbers_.size() - first), table, pool_));
  auto place = places_.begin();
  uint32_t begun = 0;
  for (const Part& part : parts) {
    const float share = share_of(part);
    const float* row = part.rows.values;
    for (const uint64_t key : part.rows.keys) {
      const uint32_t number = *place++;
      Rows& mean = means[number / in_each];
      float* sum = mean.values + number % in_each * table.width;
      if (number == begun) {
        mean.keys[begun++ % in_each] = key;
        Widen(ElementType::kFloat32, {row, share}, sum, table.width);
      } else {
        AddScaled(ElementType::kFloat32, {row, share}, sum, table.width);
      }
      row += table.width;
    }
  }
  return means;
}

}  // namespace banyan
