#include "worker/protocol/state_traffic.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "net/wire/rows.h"

namespace banyan::worker {
namespace {

constexpr uint64_t kMaxStateFrame = 256 * kKiB;
// A shard answers at once, so this bounds what it holds for one worker.
constexpr size_t kMaxStateRequests = 64;

}  // namespace

size_t StateTraffic::FrameBytes() const {
  return std::min(kMaxStateFrame, trees_.window_bytes() / net::kChunksPerWindow) -
         sizeof(net::StateRequest);
}

StateTraffic::Part& StateTraffic::AddPart(uint32_t shard, uint32_t owner,
                                          std::span<std::byte> data) {
  const StateCall& call = calls_.front();
  return unasked_.emplace_back(
      shard, net::StateRequest{call.part, call.writes, call.of_table, owner}, data);
}

void StateTraffic::Cut(std::span<const model::Block> blocks) {
  const StateCall& call = calls_.front();
  if (!call.writes && !net::NamesArray(call.part)) std::ranges::fill(call.data, std::byte{0});
  if (call.part != net::StatePart::kProgress && !call.of_table) return CutTensor(blocks);
  if (net::NamesArray(call.part)) return CutRows();
  // Every shard has the same progress and the same count of a table's steps.
  const bool all = call.writes || call.part >= net::StatePart::kRowCount;
  for (uint32_t shard = 0; shard < (all ? trees_.rates().size() : 1); ++shard)
    AddPart(shard, call.owner, call.data).request.count = FrameBytes() / sizeof(uint64_t);
}

void StateTraffic::CutTensor(std::span<const model::Block> blocks) {
  const StateCall& call = calls_.front();
  const size_t size = call.part == net::StatePart::kValues
                          ? kernels::ElementSize(model_.tensors[call.owner].type)
                          : sizeof(float);
  for (const model::Block& block :
       std::ranges::equal_range(blocks, call.owner, {}, &model::Block::tensor)) {
    const auto number = static_cast<uint32_t>(&block - blocks.data());
    if (call.part == net::StatePart::kSteps) {
      AddPart(block.shard, number, call.data);
      if (!call.writes) return;
      continue;
    }
    for (uint64_t first = 0; first < block.count; first += FrameBytes() / size) {
      const uint64_t count = std::min(FrameBytes() / size, block.count - first);
      Part& part = AddPart(block.shard, number,
                           call.data.empty()
                               ? call.data
                               : call.data.subspan((block.offset + first) * size, count * size));
      part.request.first = first;
      part.request.count = count;
    }
  }
}

void StateTraffic::CutRows() {
  const StateCall& call = calls_.front();
  const size_t most =
      std::max<size_t>(FrameBytes() / net::Rows::Bytes(model_.tables[call.owner]), 1);
  // A deque's elements stay where they are.
  std::vector<Part*> open(trees_.rates().size());
  for (size_t number = 0; number < call.keys.size(); ++number) {
    const uint32_t shard = model::ShardOfKey(call.keys[number], open.size());
    Part*& part = open[shard];
    if (part == nullptr || part->rows.size() == most) part = &AddPart(shard, call.owner, {});
    part->rows.push_back(number);
    ++part->request.count;
  }
}

memory::Payload StateTraffic::PayloadOf(const Part& part) const {
  const StateCall& call = calls_.front();
  std::string bytes;
  const auto append = [&](std::span<const std::byte> data) {
    if (call.writes && !data.empty())
      bytes.append(reinterpret_cast<const char*>(data.data()), data.size());
  };
  net::AppendBytes(bytes, part.request);
  for (const size_t number : part.rows) net::AppendBytes(bytes, call.keys[number]);
  append(part.data);
  for (const size_t number : part.rows) {
    const size_t size = model_.tables[call.owner].row_bytes();
    append(call.data.subspan(number * size, size));
  }
  return engine_.pool().Copy(bytes);
}

void StateTraffic::Advance(std::span<const model::Block> blocks) {
  while (waiting() && trees_.complete()) {
    if (!std::exchange(cut_, true)) Cut(blocks);
    for (; !unasked_.empty() && asked_.size() < kMaxStateRequests; unasked_.pop_front()) {
      const Part& part = asked_[++parts_] = std::move(unasked_.front());
      engine_.Submit(trees_.RequestKey(part.shard, parts_), {{.type = net::FrameType::kRequest,
                                                              .op = net::ChunkOp::kState,
                                                              .position = parts_,
                                                              .lane = trees_.request_lane()},
                                                             net::IndexSet::Of(rank_),
                                                             PayloadOf(part)});
    }
    if (!asked_.empty()) return;
    OnNewTrees();
    Completion done = std::move(calls_.front().done);
    calls_.pop_front();
    done(absl::OkStatus());
  }
}

absl::Status StateTraffic::OnAnswer(const net::Frame& frame) {
  auto entry = asked_.extract(frame.header.position);
  if (!entry) return net::ProtocolError("state came that was not asked for");
  return calls_.front().writes ? absl::OkStatus()
                               : Take(std::move(entry.mapped()), frame.payload.view());
}

absl::Status StateTraffic::Take(Part part, std::string_view answer) {
  const StateCall& call = calls_.front();
  if (call.part == net::StatePart::kKeys) {
    // In relaxed rounds, a table may have grown since the caller counted its rows.
    const size_t taken = std::min(answer.size(), call.data.size() - key_bytes_);
    if (taken > 0) std::memcpy(&call.data[key_bytes_], answer.data(), taken);
    key_bytes_ += taken;
    part.request.first += part.request.count;
    if (taken == part.request.count * sizeof(uint64_t)) unasked_.push_back(std::move(part));
    return absl::OkStatus();
  }
  const size_t size = part.rows.empty() ? part.data.size() : model_.tables[call.owner].row_bytes();
  if (answer.size() != size * std::max<size_t>(part.rows.size(), 1))
    return net::ProtocolError("state does not match its request");
  if (call.part == net::StatePart::kRowCount) {
    uint64_t count = 0;
    uint64_t sum = 0;
    std::memcpy(&count, answer.data(), size);
    std::memcpy(&sum, call.data.data(), size);
    sum += count;
    std::memcpy(call.data.data(), &sum, size);
  } else if (part.rows.empty()) {
    std::memcpy(part.data.data(), answer.data(), size);
  }
  for (size_t index = 0; index < part.rows.size(); ++index)
    std::memcpy(&call.data[part.rows[index] * size], &answer[index * size], size);
  return absl::OkStatus();
}

void StateTraffic::OnNewTrees() {
  cut_ = false;
  unasked_.clear();
  asked_.clear();
  key_bytes_ = 0;
}

void StateTraffic::Fail(const absl::Status& error) {
  OnNewTrees();
  for (StateCall& call : std::exchange(calls_, {})) call.done(error);
}

}  // namespace banyan::worker
