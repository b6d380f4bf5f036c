#include "worker/protocol/row_traffic.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "net/wire/rows.h"

namespace banyan::worker {
namespace {

constexpr uint64_t kFrameBytes = 256 * kKiB;
// A shard answers at once, so this bounds what it holds for one worker.
constexpr size_t kMaxAsked = 64;
// This many frames may wait in each tree. More would only be a second copy of the caller's rows.
constexpr size_t kMaxWaitingFrames = 16;

}  // namespace

KeySplitter RowTraffic::Split(uint32_t table, std::span<const uint64_t> keys) const {
  const uint64_t bytes = std::min(kFrameBytes, trees_.window_bytes() / net::kChunksPerWindow);
  return {keys, static_cast<uint32_t>(trees_.rates().size()),
          std::max<size_t>(bytes / net::Rows::Bytes(model_.tables[table]), 1)};
}

void RowTraffic::Submit(uint32_t shard, net::FrameHeader header, memory::Payload payload) {
  header.lane = trees_.request_lane();
  turns_.resize(trees_.rates().size());
  engine_.Submit(trees_.RequestKey(shard, turns_[shard]++),
                 {header, net::IndexSet::Of(rank_), std::move(payload)});
}

bool RowTraffic::HasBacklog() const {
  size_t frames = 0;
  for (const net::TreeKey& tree : trees_.keys())
    frames += engine_.Backlog(tree, trees_.request_lane());
  return frames >= kMaxWaitingFrames * trees_.keys().size() / trees_.stripes().count;
}

bool RowTraffic::Push(uint64_t round, uint32_t table, const RowBatch& batch, KeySplitter& unsent) {
  const model::TableSpec& spec = model_.tables[table];
  while (!engine_.budget().spent() && !HasBacklog()) {
    const std::optional<KeySplitter::Part> part = unsent.Next();
    if (!part) return true;
    net::Rows rows = net::Rows::Take(part->numbers.size(), spec, engine_.pool());
    for (size_t index = 0; index < rows.keys.size(); ++index) {
      const size_t number = part->numbers[index];
      rows.keys[index] = batch.keys[number];
      std::memcpy(rows.values + index * spec.width, &batch.sums[number * spec.width],
                  spec.row_bytes());
    }
    engine_.budget().Spend(rows.payload.size());
    Submit(part->shard,
           {.type = net::FrameType::kUp,
            .op = net::ChunkOp::kRows,
            .round = round,
            .value = table,
            .kind = static_cast<uint16_t>(part->place)},
           std::move(rows.payload));
  }
  return false;
}

void RowTraffic::Add(Lookup lookup) {
  const size_t count = lookup.keys.keys.size();
  count == 0 ? lookup.done(absl::OkStatus()) : lookups_.push_back({std::move(lookup), count});
}

void RowTraffic::OnNewTrees() {
  asked_.clear();
  for (Open& open : lookups_) {
    open.unasked.reset();
    if (open.lacking > 0) open.lacking = open.lookup.keys.keys.size();
  }
}

void RowTraffic::Advance() {
  for (auto next = lookups_.begin(); next != lookups_.end();) {
    const auto open = next++;
    if (open->lacking > 0) {
      if (trees_.complete()) Ask(open);
    } else if (FillRepeats(*open)) {
      open->lookup.done(absl::OkStatus());
      lookups_.erase(open);
    }
  }
}

void RowTraffic::Ask(std::list<Open>::iterator open) {
  const Lookup& lookup = open->lookup;
  if (!open->unasked) open->unasked = Split(lookup.table, lookup.keys.keys);
  KeySplitter& unasked = *open->unasked;
  while (asked_.size() < kMaxAsked) {
    std::optional<KeySplitter::Part> part = unasked.Next();
    if (!part) return;
    if (part->numbers.empty()) continue;
    memory::Payload keys = engine_.pool().Take(part->numbers.size() * sizeof(uint64_t));
    std::ranges::transform(part->numbers, reinterpret_cast<uint64_t*>(keys.data()),
                           [&](uint32_t number) { return lookup.keys.keys[number]; });
    asked_[++parts_] = {open, std::move(part->numbers)};
    Submit(part->shard,
           {.type = net::FrameType::kRequest,
            .op = net::ChunkOp::kLookup,
            .position = parts_,
            .value = lookup.table},
           std::move(keys));
  }
}

bool RowTraffic::FillRepeats(Open& open) {
  const DistinctKeys& keys = open.lookup.keys;
  if (keys.keys.size() == keys.numbers.size()) return true;
  const size_t bytes = model_.tables[open.lookup.table].row_bytes();
  auto* const rows = reinterpret_cast<std::byte*>(open.lookup.rows);
  for (; open.filled < keys.numbers.size(); ++open.filled) {
    if (engine_.budget().spent()) return false;
    const size_t first = keys.firsts[keys.numbers[open.filled]];
    if (first != open.filled) std::memcpy(rows + open.filled * bytes, rows + first * bytes, bytes);
    engine_.budget().Spend(bytes + sizeof(uint64_t));
  }
  return true;
}

absl::Status RowTraffic::OnAnswer(const net::Frame& frame) {
  const auto entry = asked_.extract(frame.header.position);
  if (!entry) return net::ProtocolError("rows came that were not asked for");
  const Part& part = entry.mapped();
  const Lookup& lookup = part.of->lookup;
  const size_t bytes = model_.tables[lookup.table].row_bytes();
  if (frame.payload.size() != part.numbers.size() * bytes)
    return net::ProtocolError("rows do not match their keys");
  auto* const rows = reinterpret_cast<std::byte*>(lookup.rows);
  const DistinctKeys& keys = lookup.keys;
  for (size_t index = 0; index < part.numbers.size(); ++index) {
    std::memcpy(rows + keys.firsts[part.numbers[index]] * bytes,
                frame.payload.data() + index * bytes, bytes);
  }
  part.of->lacking -= part.numbers.size();
  return absl::OkStatus();
}

void RowTraffic::Fail(const absl::Status& error) {
  OnNewTrees();
  for (Open& open : std::exchange(lookups_, {})) open.lookup.done(error);
}

}  // namespace banyan::worker
