#include "worker/protocol/row_traffic.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "net/wire/rows.h"

namespace banyan {
namespace {

constexpr uint64_t kFrameBytes = 256 * kKiB;
// A shard answers at once, so this bounds what it holds for one worker.
constexpr size_t kMostAsked = 64;

}  // namespace

size_t RowTraffic::RowsInFrame(uint32_t table) const {
  const uint64_t bytes = std::min(kFrameBytes, trees_.window_bytes() / kChunksPerWindow);
  return std::max<size_t>(bytes / Rows::Bytes(model_.tables[table]), 1);
}

Frame RowTraffic::FrameFor(ChunkOp op, uint64_t round, uint32_t table, Payload payload) const {
  return {{.type = FrameType::kUp,
           .op = op,
           .round = round,
           .value = table,
           .lane = trees_.lanes() - 1},
          IndexSet::Of(rank_),
          std::move(payload)};
}

void RowTraffic::Submit(uint32_t shard, Frame frame) {
  turns_.resize(trees_.rates().size());
  board_.Submit(trees_.Key(shard, turns_[shard]++ % trees_.rates()[shard].size()),
                std::move(frame));
}

void RowTraffic::Push(uint64_t round, uint32_t table, const RowBatch& batch) {
  const TableSpec& spec = model_.tables[table];
  const size_t most = RowsInFrame(table);
  const auto lists = batch.distinct.ByShard(trees_.rates().size());
  for (uint32_t shard = 0; shard < lists.size(); ++shard) {
    const std::vector<uint32_t>& numbers = lists[shard];
    for (size_t first = 0; first < numbers.size() || first == 0; first += most) {
      Rows rows = Rows::Take(std::min(most, numbers.size() - first), spec, pool_);
      for (size_t index = 0; index < rows.keys.size(); ++index) {
        const uint32_t number = numbers[first + index];
        rows.keys[index] = batch.distinct.keys[number];
        std::memcpy(rows.values + index * spec.width, &batch.sums[number * spec.width],
                    spec.row_bytes());
      }
      Frame frame = FrameFor(ChunkOp::kRows, round, table, std::move(rows.payload));
      frame.header.kind = static_cast<uint16_t>(first / most);
      Submit(shard, std::move(frame));
    }
  }
}

void RowTraffic::Add(Lookup lookup) {
  if (lookup.keys.keys.empty()) return lookup.done(absl::OkStatus());
  lookups_.push_back({std::move(lookup)});
}

void RowTraffic::OnNewTrees() {
  unasked_.clear();
  asked_.clear();
  for (Open& open : lookups_) open.lacking = 0;
}

// The shards' parts alternate, so that all work at once.
void RowTraffic::Cut(std::list<Open>::iterator open) {
  const auto lists = open->lookup.keys.ByShard(trees_.rates().size());
  const size_t most = RowsInFrame(open->lookup.table);
  for (size_t first = 0; open->lacking < open->lookup.keys.keys.size(); first += most) {
    for (uint32_t shard = 0; shard < lists.size(); ++shard) {
      if (first >= lists[shard].size()) continue;
      const auto numbers =
          std::span(lists[shard]).subspan(first, std::min(most, lists[shard].size() - first));
      unasked_.push_back({open, shard, {numbers.begin(), numbers.end()}});
      open->lacking += numbers.size();
    }
  }
}

void RowTraffic::Advance() {
  if (!waiting() || !trees_.complete()) return;
  for (auto open = lookups_.begin(); open != lookups_.end(); ++open) {
    if (open->lacking == 0) Cut(open);
  }
  for (; !unasked_.empty() && asked_.size() < kMostAsked; unasked_.pop_front()) {
    const Part& part = asked_[++parts_] = std::move(unasked_.front());
    const Lookup& lookup = part.of->lookup;
    Payload keys = pool_.Take(part.numbers.size() * sizeof(uint64_t));
    std::ranges::transform(part.numbers, reinterpret_cast<uint64_t*>(keys.data()),
                           [&](uint32_t number) { return lookup.keys.keys[number]; });
    Submit(part.shard, FrameFor(ChunkOp::kLookup, parts_, lookup.table, std::move(keys)));
  }
}

absl::Status RowTraffic::OnAnswer(const Frame& frame) {
  const auto entry = asked_.extract(frame.header.round);
  if (!entry) return ProtocolError("rows came that were not asked for");
  const Part& part = entry.mapped();
  Lookup& lookup = part.of->lookup;
  const size_t bytes = model_.tables[lookup.table].row_bytes();
  if (frame.payload.size() != part.numbers.size() * bytes)
    return ProtocolError("rows do not match their keys");
  auto* const rows = reinterpret_cast<std::byte*>(lookup.rows);
  const DistinctKeys& keys = lookup.keys;
  for (size_t index = 0; index < part.numbers.size(); ++index) {
    std::memcpy(rows + keys.firsts[part.numbers[index]] * bytes,
                frame.payload.data() + index * bytes, bytes);
  }
  part.of->lacking -= part.numbers.size();
  if (part.of->lacking > 0) return absl::OkStatus();
  for (size_t index = 0; index < keys.numbers.size(); ++index) {
    const size_t first = keys.firsts[keys.numbers[index]];
    if (first != index) std::memcpy(rows + index * bytes, rows + first * bytes, bytes);
  }
  lookup.done(absl::OkStatus());
  lookups_.erase(part.of);
  return absl::OkStatus();
}

void RowTraffic::Fail(const absl::Status& error) {
  OnNewTrees();
  for (Open& open : std::exchange(lookups_, {})) open.lookup.done(error);
}

}  // namespace banyan
