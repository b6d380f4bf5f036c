#include "server/aggregator.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text.h"

namespace banyan::server {
namespace {

// A sum also stands for the ranks that have ended their round without a part in it.
std::string NameSender(net::IndexSet ranks, const net::IndexSet& other_side) {
  if (other_side.size() == 1 && ranks.size() > 1) ranks = ranks.Without(other_side);
  return absl::StrCat(ranks.size() > 1 ? "one of " : "", ranks.Describe("rank"));
}

// A shard has one copy of the parameters, which no group may change or read for itself.
absl::Status OnlyAllReduces() {
  return absl::FailedPreconditionError("a job with several groups can only all-reduce");
}

}  // namespace

Aggregator::Aggregator(Replica& replica, const ShardTrees& all_trees, bool deterministic,
                       const Workspace& work, Outlet& outlet)
    : replica_(replica),
      all_trees_(all_trees),
      deterministic_(deterministic),
      work_(work),
      outlet_(outlet) {}

void Aggregator::SetTrees(std::vector<uint32_t> trees) {
  trees_ = std::move(trees);
  started_ = false;
}

void Aggregator::Start(uint64_t round, net::Participants participants) {
  participants_ = std::move(participants);
  round_ = round;
  started_ = true;
  chunks_.assign(schedule().size(), {});
  lanes_.assign(trees_.back() + 1, {});
  open_row_lanes_ = trees_.size();
}

bool Aggregator::BelongsTo(model::ChunkId id, uint32_t tree, uint32_t lane) const {
  return id < schedule().size() && schedule()[id].shard == all_trees_.shard() &&
         all_trees_.TreeOf(schedule(), id) == tree && LaneOf(id) == lane;
}

absl::Status Aggregator::CheckChunk(uint32_t tree, const net::Frame& frame) const {
  const model::ChunkId id = frame.header.value;
  if (!started_ || !BelongsTo(id, tree, frame.header.lane) || frame.ranks.empty() ||
      !all_trees_.RanksOf(tree).Includes(frame.ranks)) {
    return net::ProtocolError("a chunk came up the wrong tree");
  }
  const net::ChunkOp op = frame.header.op;
  if (op > net::ChunkOp::kRows || frame.header.reduction != net::ReductionOf(op))
    return net::ProtocolError("a chunk is of a kind that no round has");
  if (all_trees_.groups() > 1 && op != net::ChunkOp::kMean) return OnlyAllReduces();
  if (net::IsAveraged(op) &&
      !kernels::IsComputable(replica_.model().tensors[schedule()[id].tensor].type))
    return net::ProtocolError("a tensor's type cannot be averaged");
  const ChunkState& state = chunks_[id];
  if (state.touched && (state.op != op || !net::IsAveraged(op))) {
    const net::IndexSet first = net::IndexSet::Range(state.first_rank, state.last_rank + 1);
    return absl::FailedPreconditionError(
        absl::StrCat("in one round, ", NameSender(first, frame.ranks), " ", net::Verb(state.op),
                     " tensor ", Quoted(replica_.model().tensors[schedule()[id].tensor].name),
                     " and ", NameSender(frame.ranks, first), " ", net::Verb(op), " it"));
  }
  const auto mean = summing_.find(id);
  if (replica_.Settled(id) || (mean != summing_.end() && mean->second.HasAnyOf(frame.ranks))) {
    return net::ProtocolError("a contribution came twice");
  }
  return absl::OkStatus();
}

absl::Status Aggregator::OnUp(uint32_t tree, net::Frame frame) {
  if (frame.header.op == net::ChunkOp::kRows) {
    if (started_ && work_.engine == 0 && all_trees_.groups() == 1 && IsForRows(frame.header.lane))
      return rows_.Add(frame);
    return net::ProtocolError("rows came in the wrong lane");
  }
  BANYAN_RETURN_IF_ERROR(CheckChunk(tree, frame));
  const model::ChunkId id = frame.header.value;
  const model::Chunk& chunk = schedule()[id];
  const net::ChunkOp op = frame.header.op;
  ChunkState& state = chunks_[id];
  LaneState& lane = lanes_[tree][frame.header.lane];
  if (frame.wire_bytes() > state.up_bytes) {
    lane.up_bytes += frame.wire_bytes() - std::exchange(state.up_bytes, frame.wire_bytes());
  }
  if (!state.touched) state = {true, op, frame.ranks.front(), frame.ranks.back(), state.up_bytes};
  if (!net::IsAveraged(op)) {
    frame.header.type = net::FrameType::kData;
    frame.header.position = std::exchange(frame.ranks, {}).front();
    frame.header.kind = static_cast<uint16_t>(net::UpdateKind::kChunk);
    frame.header.lane = 0;
    if (op != net::ChunkOp::kStore) return outlet_.Apply(std::move(frame));
    lane.stores.push_back(std::move(frame));
    return absl::OkStatus();
  }

  // Credits bound the work on dense copies, but a compressed one may be far smaller than its chunk.
  if (frame.header.codec != kernels::Codec::kDense) work_.budget.Spend(chunk.count * sizeof(float));
  BANYAN_ASSIGN_OR_RETURN(net::EncodedChunk value, replica_.codec().Decode(chunk, frame, work_));
  frame.payload = {};  // The frame lets go of its buffer, so that the sum may take its place.
  const ChunkMean::Shape shape{replica_.model().tensors[chunk.tensor].type, chunk.count,
                               &all_trees_.RanksOf(tree), deterministic_, &participants_};
  const auto mean = summing_.try_emplace(id, shape, work_.pool).first;
  BANYAN_RETURN_IF_ERROR(mean->second.Add(frame.ranks, std::move(value)));
  if (!mean->second.Settle(lane.ended)) return absl::OkStatus();
  return Complete(id, summing_.extract(mean).mapped());
}

absl::Status Aggregator::OnEnd(uint32_t tree, const net::Frame& frame) {
  const std::optional<net::IndexSet> pulls = net::IndexSet::Decode(frame.payload.view());
  if (!started_ || !pulls ||
      !net::IndexSet::Range(0, replica_.model().tensors.size()).Includes(*pulls)) {
    return net::ProtocolError("a worker pulls a tensor that was not declared");
  }
  if (all_trees_.groups() > 1 && !pulls->empty()) return OnlyAllReduces();
  const uint32_t lane = frame.header.lane;
  LaneState& state = lanes_[tree][lane];
  state.ended.Add(frame.ranks);
  state.pulls.Add(*pulls);
  if (!std::exchange(state.sweep_due, true)) chores_.Push({Chore::Kind::kSweep, tree, lane});
  return absl::OkStatus();
}

absl::Status Aggregator::Advance() {
  while (!work_.budget.spent() && (merging_ || !chores_.empty()))
    BANYAN_RETURN_IF_ERROR(chores_.empty() ? MergeRows() : Do(chores_.Pop()));
  return absl::OkStatus();
}

absl::Status Aggregator::Do(const Chore& chore) {
  const auto [kind, tree, lane, id] = chore;
  switch (kind) {
    case Chore::Kind::kSweep:
      Sweep(tree, lane);
      return absl::OkStatus();
    case Chore::Kind::kSettle: {
      const auto mean = summing_.find(id);
      if (mean == summing_.end() || !mean->second.Settle(lanes_[tree][lane].ended))
        return absl::OkStatus();
      return Complete(id, summing_.extract(mean).mapped());
    }
    case Chore::Kind::kKeep: {
      std::vector<net::Frame>& stores = lanes_[tree][lane].stores;
      net::Frame store = std::move(stores.back());
      stores.pop_back();
      work_.budget.Spend(store.payload.size());
      return outlet_.Apply(std::move(store));
    }
    case Chore::Kind::kClose:
      return Close(tree, lane);
    case Chore::Kind::kAsk:
      return outlet_.Apply(net::UpdateOf(net::UpdateKind::kAsk, 0, id));
    default:
      return Finish(tree, lane, {});
  }
}

void Aggregator::Sweep(uint32_t tree, uint32_t lane) {
  LaneState& state = lanes_[tree][lane];
  state.sweep_due = false;
  // The chunks are sorted, so that a simulated run does not depend on the hash table's order.
  std::vector<model::ChunkId> open;
  for (const auto& [id, mean] : summing_) {
    if (BelongsTo(id, tree, lane)) open.push_back(id);
  }
  std::ranges::sort(open);
  for (const model::ChunkId id : open) chores_.Push({Chore::Kind::kSettle, tree, lane, id});
  if (state.ended != all_trees_.RanksOf(tree)) return;
  for (size_t left = state.stores.size(); left > 0; --left)
    chores_.Push({Chore::Kind::kKeep, tree, lane});
  chores_.Push({Chore::Kind::kClose, tree, lane});
}

absl::Status Aggregator::Close(uint32_t tree, uint32_t lane) {
  if (!IsForRows(lane)) {
    return outlet_.AfterUpdates([this, tree, lane] {
      AskForPulled(tree, lane);
      return absl::OkStatus();
    });
  }
  // A worker's rows are spread over the home engine's trees.
  if (--open_row_lanes_ > 0) return absl::OkStatus();
  if (rows_.empty()) return FinishRows();
  rows_.BeginMerge(participants_, all_trees_.RanksOf(tree));
  merging_ = true;
  return absl::OkStatus();
}

absl::Status Aggregator::Complete(model::ChunkId id, ChunkMean& mean) {
  const net::ChunkOp op = chunks_[id].op;
  net::Frame update = net::UpdateOf(net::UpdateKind::kChunk, 0, id);
  if (op != net::ChunkOp::kStepHeld)
    update.payload = op == net::ChunkOp::kMean ? mean.TakeInOwnType() : mean.TakeFloats();
  update.header.op = op;
  return outlet_.Apply(std::move(update));
}

// Only now is it certain that the pulled tensors which nobody pushed keep their values.
void Aggregator::AskForPulled(uint32_t tree, uint32_t lane) {
  for (const net::IndexSet::Run& run : lanes_[tree][lane].pulls.runs()) {
    for (uint32_t tensor = run.begin; tensor < run.end; ++tensor) {
      if (replica_.model().tensors[tensor].priority != lane) continue;
      for (const model::ChunkId id : schedule().ChunksOf(tensor)) {
        if (BelongsTo(id, tree, lane) && !replica_.Answered(id))
          chores_.Push({Chore::Kind::kAsk, tree, lane, id});
      }
    }
  }
  chores_.Push({Chore::Kind::kFinish, tree, lane});
}

// In a repair, the rows may have had their step.
absl::Status Aggregator::MergeRows() {
  const auto apply = [&](net::Frame update) {
    return replica_.rows_stepped() ? absl::OkStatus() : outlet_.Apply(std::move(update));
  };
  BANYAN_RETURN_IF_ERROR(rows_.Merge(work_.budget, apply));
  merging_ = !rows_.empty();
  if (merging_) return absl::OkStatus();
  BANYAN_RETURN_IF_ERROR(apply(net::UpdateOf(net::UpdateKind::kStepRows, 0)));
  return outlet_.AfterUpdates([this] { return FinishRows(); });
}

absl::Status Aggregator::FinishRows() {
  const net::IndexSet full = work_.engine == 0 ? replica_.full_tables() : net::IndexSet();
  for (const uint32_t tree : trees_)
    BANYAN_RETURN_IF_ERROR(Finish(tree, lane_count_ - 1, work_.pool.Copy(full.Encoded())));
  return absl::OkStatus();
}

absl::Status Aggregator::Finish(uint32_t tree, uint32_t lane, memory::Payload full_tables) {
  const auto bytes = static_cast<uint32_t>(
      std::min<uint64_t>(lanes_[tree][lane].up_bytes / net::kFinishUnit, UINT32_MAX));
  return outlet_.Finish(tree, {{.type = net::FrameType::kFinish,
                                .round = round_.value_or(0),
                                .value = bytes,
                                .lane = static_cast<uint8_t>(lane)},
                               {},
                               std::move(full_tables)});
}

}  // namespace banyan::server
