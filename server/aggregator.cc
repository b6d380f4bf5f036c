#include "server/aggregator.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text.h"

namespace banyan {
namespace {

std::string_view Verb(ChunkOp op) {
  switch (op) {
    case ChunkOp::kStep:
      return "pushes";
    case ChunkOp::kMean:
      return "all-reduces";
    case ChunkOp::kBroadcast:
      return "broadcasts";
    case ChunkOp::kStore:
      break;
  }
  return "stores";
}

}  // namespace

Aggregator::Aggregator(Job job, BufferPool& pool, Encoder& encoder, SendDown send_down)
    : job_(std::move(job)),
      pool_(pool),
      send_down_(std::move(send_down)),
      blocks_(LayOutBlocks(job_.model, job_.shares)),
      store_(job_.model, blocks_),
      codec_(job_.compression, job_.model, blocks_, encoder, pool),
      rates_(job_.shares.size()) {
  if (job_.gpu) gpu_ = std::make_unique<GpuOptimizer>(job_.model, blocks_, std::move(job_.gpu));
}

void Aggregator::SetTrees(std::vector<Rate> rates) {
  rates_[job_.shard] = std::move(rates);
  schedule_.reset();
}

absl::Status Aggregator::StartRound(uint64_t round, const RoundTerms& terms) {
  if (started_ && round <= round_) return absl::OkStatus();
  if (terms.learning_rates.size() != job_.model.optimizers.size()) {
    return ProtocolError("a round's terms lack learning rates");
  }
  started_ = true;
  round_ = round;
  for (size_t group = 0; group < terms.learning_rates.size(); ++group) {
    job_.model.optimizers[group].learning_rate = terms.learning_rates[group];
  }
  if (!schedule_ || schedule_->sizes() != terms.chunks) {
    schedule_ = std::make_unique<ChunkSchedule>(job_.model, blocks_, terms.chunks);
    schedule_->Stripe(rates_);
  }
  codec_.StartRound(terms.codecs.down);
  chunks_.assign(schedule_->size(), {});
  lanes_.assign(rates_[job_.shard].size(), {});
  return absl::OkStatus();
}

absl::Status Aggregator::CheckChunk(uint32_t tree, const Frame& frame) const {
  const ChunkId id = frame.header.value;
  if (!schedule_ || id >= schedule_->size() || (*schedule_)[id].shard != job_.shard ||
      schedule_->TreeOf(id) != tree || LaneOf(id) != frame.header.lane) {
    return ProtocolError("a chunk came up the wrong tree");
  }
  const Chunk& chunk = (*schedule_)[id];
  const TensorSpec& tensor = job_.model.tensors[chunk.tensor];
  const ChunkOp op = frame.header.op;
  if (op == ChunkOp::kStep && job_.model.optimizers.empty())
    return ProtocolError("a step has no optimizer");
  const ChunkState& state = chunks_[id];
  if (state.stage == ChunkState::Stage::kUntouched) return absl::OkStatus();
  if (state.op != op || !IsAveraged(op)) {
    return absl::FailedPreconditionError(
        absl::StrCat("in one round, rank ", state.first_rank, " ", Verb(state.op), " tensor ",
                     Quoted(tensor.name), " and rank ", frame.ranks.front(), " ", Verb(op), " it"));
  }
  const auto mean = summing_.find(id);
  if (mean == summing_.end() || mean->second.HasAnyOf(frame.ranks))
    return ProtocolError("a contribution came twice");
  return absl::OkStatus();
}

absl::Status Aggregator::OnUp(uint32_t tree, Frame frame) {
  BANYAN_RETURN_IF_ERROR(CheckChunk(tree, frame));
  const ChunkId id = frame.header.value;
  const Chunk& chunk = (*schedule_)[id];
  const ChunkOp op = frame.header.op;
  BANYAN_ASSIGN_OR_RETURN(EncodedChunk value, codec_.Decode(chunk, frame));
  ChunkState& state = chunks_[id];
  if (state.stage == ChunkState::Stage::kUntouched) {
    state = {ChunkState::Stage::kSumming, op, frame.ranks.front()};
  }
  LaneState& lane = lanes_[tree][frame.header.lane];
  if (frame.wire_bytes() > state.up_bytes) {
    lane.up_bytes += frame.wire_bytes() - std::exchange(state.up_bytes, frame.wire_bytes());
  }
  if (!IsAveraged(op)) return Keep(frame, value);

  frame.payload = {};  // So that the sum may take its place.
  const ChunkMean::Shape shape{job_.model.tensors[chunk.tensor].type, chunk.count, job_.workers,
                               job_.deterministic};
  const auto mean = summing_.try_emplace(id, shape, pool_).first;
  BANYAN_RETURN_IF_ERROR(mean->second.Add(frame.ranks, std::move(value)));
  if (!mean->second.Settle(lane.ended)) return absl::OkStatus();
  return Complete(id, summing_.extract(mean).mapped());
}

absl::Status Aggregator::Keep(const Frame& frame, const EncodedChunk& value) {
  const ChunkId id = frame.header.value;
  BANYAN_RETURN_IF_ERROR(store_.Assign((*schedule_)[id], value.payload.data()));
  if (gpu_) gpu_->OnAssigned((*schedule_)[id]);
  chunks_[id].stage = ChunkState::Stage::kStored;
  if (frame.header.op != ChunkOp::kBroadcast) return absl::OkStatus();
  Frame down = ResultFrame(id, ChunkOp::kBroadcast, frame.payload);
  down.header.codec = frame.header.codec;
  // The kept copy costs no buffer while it waits for credit.
  if (frame.header.codec == Codec::kDense) {
    BANYAN_ASSIGN_OR_RETURN(down.payload, store_.Value((*schedule_)[id]));
  }
  Send(std::move(down));
  return absl::OkStatus();
}

absl::Status Aggregator::OnEnd(uint32_t tree, const Frame& frame) {
  const std::optional<IndexSet> pulls = IndexSet::Decode(frame.payload.view());
  if (!schedule_ || !pulls || !IndexSet::Range(0, job_.model.tensors.size()).Includes(*pulls)) {
    return ProtocolError("a worker pulls a tensor that was not declared");
  }
  const uint32_t lane = frame.header.lane;
  LaneState& state = lanes_[tree][lane];
  state.ended.Add(frame.ranks);
  state.pulls.Add(*pulls);
  // Sorted, so that a simulated run does not depend on the hash table's order.
  std::vector<ChunkId> settled;
  for (auto& [id, mean] : summing_) {
    if (schedule_->TreeOf(id) == tree && LaneOf(id) == lane && mean.Settle(state.ended)) {
      settled.push_back(id);
    }
  }
  std::ranges::sort(settled);
  for (const ChunkId id : settled)
    BANYAN_RETURN_IF_ERROR(Complete(id, summing_.extract(id).mapped()));
  if (state.ended.size() != job_.workers) return absl::OkStatus();
  if (!gpu_) return FinishLane(tree, lane);
  gpu_->AfterSteps([this, tree, lane] { return FinishLane(tree, lane); });
  return absl::OkStatus();
}

absl::Status Aggregator::Complete(ChunkId id, ChunkMean& mean) {
  if (chunks_[id].op == ChunkOp::kMean) return Compress(id, ChunkOp::kMean, mean.TakeInOwnType());
  const Chunk& chunk = (*schedule_)[id];
  const OptimizerSettings& settings = job_.model.optimizers[job_.model.tensors[chunk.tensor].group];
  const Payload gradient = mean.TakeFloats();
  if (gpu_) {
    BANYAN_ASSIGN_OR_RETURN(const Payload value, store_.Value(chunk));
    return gpu_->Step(chunk, round_, settings, gradient, value,
                      [this, id] { return SendValue(id, ChunkOp::kStep); });
  }
  BANYAN_RETURN_IF_ERROR(
      store_.Step(chunk, round_, settings, reinterpret_cast<const float*>(gradient.data())));
  return SendValue(id, ChunkOp::kStep);
}

// Only now is it certain that the pulled tensors which nobody pushed keep their values.
absl::Status Aggregator::FinishLane(uint32_t tree, uint32_t lane) {
  for (const IndexSet::Run& run : lanes_[tree][lane].pulls.runs()) {
    for (uint32_t tensor = run.begin; tensor < run.end; ++tensor) {
      if (job_.model.tensors[tensor].priority != lane) continue;
      for (const ChunkId id : schedule_->ChunksOf(tensor)) {
        if ((*schedule_)[id].shard == job_.shard && schedule_->TreeOf(id) == tree &&
            chunks_[id].stage != ChunkState::Stage::kSent) {
          BANYAN_RETURN_IF_ERROR(SendValue(id, ChunkOp::kStore));
        }
      }
    }
  }
  const auto bytes = static_cast<uint32_t>(
      std::min<uint64_t>(lanes_[tree][lane].up_bytes / kFinishUnit, UINT32_MAX));
  send_down_(tree, {{.type = FrameType::kFinish, .round = round_, .value = bytes, .lane = lane}});
  return absl::OkStatus();
}

absl::Status Aggregator::SendValue(ChunkId id, ChunkOp op) {
  BANYAN_ASSIGN_OR_RETURN(Payload value, store_.Value((*schedule_)[id]));
  return Compress(id, op, std::move(value));
}

absl::Status Aggregator::Compress(ChunkId id, ChunkOp op, Payload dense) {
  Frame frame = ResultFrame(id, op, std::move(dense));
  BANYAN_RETURN_IF_ERROR(codec_.Encode((*schedule_)[id], frame));
  Send(std::move(frame));
  return absl::OkStatus();
}

Frame Aggregator::ResultFrame(ChunkId id, ChunkOp op, Payload payload) const {
  const FrameHeader header{.type = FrameType::kDown,
                           .op = op,
                           .element_type = job_.model.tensors[(*schedule_)[id].tensor].type,
                           .round = round_,
                           .value = id,
                           .lane = LaneOf(id)};
  return {header, {}, std::move(payload)};
}

void Aggregator::Send(Frame frame) {
  const ChunkId id = frame.header.value;
  chunks_[id].stage = ChunkState::Stage::kSent;
  send_down_(schedule_->TreeOf(id), std::move(frame));
}

}  // namespace banyan
