#include "worker/protocol/round_chunks.h"

#include <ranges>

#include "base/status.h"
#include "base/text.h"
#include "kernels/copy.h"

namespace banyan::worker {
namespace {

// A larger tensor will have left the cache by the time that its caller reads it.
constexpr size_t kMaxCachedResult = 4 * kMiB;

// A pull takes the tensor's value however it came about. Other calls take only their own kind.
bool Answers(net::ChunkOp op, CallKind kind) {
  if (kind == CallKind::kListen) return true;
  if (kind == CallKind::kStepHeld) return op == net::ChunkOp::kStep;
  return kind == CallKind::kPull ? op != net::ChunkOp::kMean : op == OpOf(kind);
}

std::string Describe(CallKind kind, Rank root) {
  if (kind == CallKind::kBroadcastToHere) return absl::StrCat("expects it from rank ", root);
  return absl::StrCat(kind == CallKind::kPull ? "pulls" : net::Verb(OpOf(kind)), " it");
}

}  // namespace

void RoundChunks::Add(TensorCall call) {
  Use& use = uses_[call.tensor];
  if (Uploads(call.kind)) {
    use.source = call.memory;
    use.upload = call.kind;
    unsent_[model_.tensors[call.tensor].priority].Push(call.tensor);
    uploaded_.push_back(call.tensor);
  }
  if (Downloads(call.kind)) {
    use.target = call.memory;
    use.download = call.kind;
    use.root = call.root;
    if (call.kind == CallKind::kPull) pulls_.Add(call.tensor);
    if (!use.early.empty()) undelivered_.Push(call.tensor);
  }
  if (schedule_ != nullptr) ReleaseIfAnswered(call.tensor, use);
}

absl::Status RoundChunks::DeliverEarly(TurnBudget& budget) {
  for (; has_undelivered(); undelivered_.Pop()) {
    const uint32_t tensor = undelivered_.front();
    Use& use = uses_.at(tensor);
    for (; !use.early.empty(); use.early.pop_back()) {
      if (budget.spent()) return absl::OkStatus();
      BANYAN_RETURN_IF_ERROR(Deliver(tensor, use, use.early.back()));
      budget.Spend(use.early.back().payload.size());
    }
    ReleaseIfAnswered(tensor, use);
  }
  return absl::OkStatus();
}

void RoundChunks::End() {
  ended_ = true;
  for (auto& [tensor, use] : uses_) {
    if (!use.download) use.early.clear();
  }
}

void RoundChunks::Start(const model::ChunkSchedule& schedule, uint32_t group, uint64_t stripes,
                        bool tentative) {
  tentative_ = tentative;
  group_ = group;
  schedule_ = &schedule;
  stripes_ = stripes;
  received_.resize(schedule.size());
  // This engine may have no chunk of a small tensor.
  for (auto& [tensor, use] : uses_) ReleaseIfAnswered(tensor, use);
}

void RoundChunks::TakeBack() {
  schedule_ = nullptr;
  Repair({}, false);
}

void RoundChunks::Repair(net::IndexSet settled, bool as_they_were) {
  settled_ = std::move(settled);
  if (!as_they_were) encoded_.clear();
  for (memory::RingQueue<uint32_t>& queue : unsent_) queue.Clear();
  for (const uint32_t tensor : uploaded_) {
    uses_.at(tensor).chunks_sent = 0;
    unsent_[model_.tensors[tensor].priority].Push(tensor);
  }
}

void RoundChunks::TakeEncoded(absl::FunctionRef<void(net::Frame)> send) {
  codec_.gpus().TakeUploaded([&](net::Frame frame) {
    if (const auto kept = encoded_.find(frame.header.value); kept != encoded_.end())
      kept->second = frame;
    send(std::move(frame));
  });
}

absl::StatusOr<bool> RoundChunks::TakeUploads(const Uplink& uplink, uint64_t max_bytes,
                                              absl::Time now) {
  TakeEncoded(uplink.send);
  uint64_t bytes = 0;
  for (memory::RingQueue<uint32_t>& queue : unsent_ | std::views::reverse) {
    while (!queue.empty()) {
      if (bytes >= max_bytes) return true;
      const uint32_t tensor = queue.front();
      Use& use = uses_.at(tensor);
      const auto chunks = schedule_->ChunksOf(tensor, group_);
      // A source is gone only when all its results have come.
      if (const model::ChunkId id = chunks[use.chunks_sent];
          Owns(id) && !settled_.Contains(id) && !use.source.empty()) {
        BANYAN_ASSIGN_OR_RETURN(const bool taken, Upload(uplink, use, id, now));
        if (!taken) return false;
        if (!codec_.gpus().Has(tensor))
          bytes += (*schedule_)[id].count * kernels::ElementSize(model_.tensors[tensor].type);
      }
      if (++use.chunks_sent < chunks.size()) continue;
      queue.Pop();
      ReleaseIfAnswered(tensor, use);
    }
  }
  return false;
}

absl::StatusOr<bool> RoundChunks::Upload(const Uplink& uplink, const Use& use, model::ChunkId id,
                                         absl::Time now) {
  using Handover = WorkerCodec::Handover;
  if (const auto kept = encoded_.find(id); kept != encoded_.end()) {
    uplink.send(kept->second);
    return true;
  }
  const model::Chunk& chunk = (*schedule_)[id];
  const model::TensorSpec& tensor = model_.tensors[chunk.tensor];
  const net::ChunkOp op = OpOf(use.upload.value_or(CallKind::kStore));
  net::Frame frame{{.type = net::FrameType::kUp,
                    .op = op,
                    .element_type = tensor.type,
                    .round = number_,
                    .value = id,
                    .lane = static_cast<uint8_t>(tensor.priority),
                    .reduction = net::ReductionOf(op)},
                   net::IndexSet::Of(rank_),
                   SliceOf(use.source, id)};
  Handover handover = Handover::kDirect;
  if (frame.header.op == net::ChunkOp::kStepHeld) {
    frame.payload = {};
  } else if (codec_.gpus().Has(chunk.tensor)) {
    const auto direct = [&](const memory::Payload& memory) { return uplink.direct(id, memory); };
    BANYAN_ASSIGN_OR_RETURN(handover, codec_.EncodeOnGpu(chunk, frame, direct, now));
    if (handover == Handover::kEncoded) encoded_[id] = {};
  } else if (codec_.Compresses(chunk, frame)) {
    BANYAN_RETURN_IF_ERROR(codec_.Encode(chunk, frame));
    encoded_[id] = frame;
  }
  if (handover == Handover::kDirect) uplink.send(std::move(frame));
  return handover != Handover::kTooSoon;
}

bool RoundChunks::IsOfThisRound(const net::FrameHeader& header) const {
  return schedule_ != nullptr && header.round == number_ && header.value < schedule_->size() &&
         Owns(header.value);
}

memory::Payload RoundChunks::SliceOf(const memory::Payload& tensor, model::ChunkId id) const {
  const model::Chunk& chunk = (*schedule_)[id];
  const size_t element_size = kernels::ElementSize(model_.tensors[chunk.tensor].type);
  return tensor.Slice(chunk.offset * element_size, chunk.count * element_size);
}

memory::Payload RoundChunks::Place(const net::FrameHeader& header,
                                   WorkerCodec::Direct direct) const {
  if (!IsOfThisRound(header) || received_[header.value]) return {};
  const model::Chunk& chunk = (*schedule_)[header.value];
  const auto use = uses_.find(chunk.tensor);
  if (use == uses_.end() || use->second.target.empty()) return {};
  memory::Payload place = SliceOf(use->second.target, header.value);
  if (codec_.gpus().Has(chunk.tensor))
    return codec_.PlaceOnGpu(chunk, header, std::move(place), direct);
  return header.codec == kernels::Codec::kDense && place.size() == header.payload_bytes
             ? std::move(place)
             : memory::Payload();
}

absl::Status RoundChunks::OnDown(net::Frame frame) {
  if (!IsOfThisRound(frame.header)) return net::ProtocolError("a result fits no chunk");
  const model::ChunkId id = frame.header.value;
  // A repair sends again all that any worker may lack.
  if (received_[id]) return absl::OkStatus();
  received_[id] = true;
  if (!encoded_.empty()) encoded_.erase(id);
  const uint32_t tensor = (*schedule_)[id].tensor;
  Use& use = uses_[tensor];
  --Awaited(tensor, use);
  use.mean = frame.header.op == net::ChunkOp::kMean;
  if (!codec_.gpus().Has(tensor)) {
    BANYAN_ASSIGN_OR_RETURN(frame.payload, codec_.Decode((*schedule_)[id], frame));
    if (use.download) BANYAN_RETURN_IF_ERROR(Deliver(tensor, use, frame));
  } else {
    if (use.download) BANYAN_RETURN_IF_ERROR(CheckAnswers(tensor, use, frame));
    BANYAN_RETURN_IF_ERROR(codec_.DecodeOnGpu(
        (*schedule_)[id], frame, use.download ? SliceOf(use.target, id) : memory::Payload()));
  }
  if (!use.download && !ended_) use.early.push_back(std::move(frame));
  ReleaseIfAnswered(tensor, use);
  return absl::OkStatus();
}

absl::Status RoundChunks::CheckAnswers(uint32_t tensor, const Use& use,
                                       const net::Frame& frame) const {
  const net::FrameHeader& result = frame.header;
  const CallKind call = use.download.value_or(CallKind::kPull);
  const bool broadcast = result.op == net::ChunkOp::kBroadcast;
  // A catch-up may begin with one root and end with another, and both have the same values.
  const bool other_root = broadcast && call == CallKind::kBroadcastToHere &&
                          result.root != use.root && !net::IsCatchUp(number_);
  if (Answers(result.op, call) && !other_root) return absl::OkStatus();
  // The shard's Aggregator says the same, if it sees the difference first.
  return absl::FailedPreconditionError(absl::StrCat(
      "in one round, ", broadcast ? absl::StrCat("rank ", result.root) : "another rank", " ",
      result.op == net::ChunkOp::kStore ? "pulls" : net::Verb(result.op), " tensor ",
      Quoted(model_.tensors[tensor].name), " and rank ", rank_, " ", Describe(call, use.root)));
}

absl::Status RoundChunks::Deliver(uint32_t tensor, Use& use, const net::Frame& frame) const {
  BANYAN_RETURN_IF_ERROR(CheckAnswers(tensor, use, frame));
  const memory::Payload place = SliceOf(use.target, frame.header.value);
  if (codec_.gpus().Has(tensor))
    return codec_.DeliverOnGpu((*schedule_)[frame.header.value], frame, place);
  if (place.data() != frame.payload.data()) {
    kernels::CopyChunk(
        frame.payload.data(), place.data(), place.size(),
        use.target.size() > kMaxCachedResult ? kernels::Reuse::kLate : kernels::Reuse::kSoon);
  }
  return absl::OkStatus();
}

// The source stays until the result has come, and so can be sent again for as long as a shard may
// lack it. A store has no result, and is released with the round.
void RoundChunks::ReleaseIfAnswered(uint32_t tensor, Use& use) const {
  if (tentative_ || Awaited(tensor, use) > 0) return;
  if (!use.download || use.early.empty()) use.target = {};
  if (use.chunks_sent == schedule_->ChunksOf(tensor, group_).size()) use.source = {};
}

size_t& RoundChunks::Awaited(uint32_t tensor, Use& use) const {
  if (use.chunks_awaited) return *use.chunks_awaited;
  return use.chunks_awaited.emplace(std::ranges::count_if(
      schedule_->ChunksOf(tensor, group_), [this](model::ChunkId id) { return Owns(id); }));
}

void RoundChunks::NoteListenResults(ListenResults& listen_results) const {
  for (const auto& [tensor, use] : uses_) {
    if (use.download != CallKind::kListen) continue;
    listen_results.listened.Add(tensor);
    if (!use.target.empty()) listen_results.incomplete.Add(tensor);
    if (use.mean) listen_results.means.Add(tensor);
  }
}

net::IndexSet RoundChunks::AwaitedRoots() const {
  net::IndexSet roots;
  for (const auto& [tensor, use] : uses_) {
    if (!use.target.empty() && use.download == CallKind::kBroadcastToHere) roots.Add(use.root);
  }
  return roots;
}

absl::Status RoundChunks::CheckAnswered() const {
  for (const auto& [tensor, use] : uses_) {
    if (use.target.empty() || use.download == CallKind::kListen) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("no rank broadcast tensor ", Quoted(model_.tensors[tensor].name),
                     " in this round; do all ranks name the same root?"));
  }
  return absl::OkStatus();
}

}  // namespace banyan::worker
