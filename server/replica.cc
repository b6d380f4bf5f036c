#include "server/replica.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace banyan::server {

Replica::Replica(Setup setup, Workspace home, Observer& observer)
    : store_(std::move(setup.store)),
      home_(std::move(home)),
      observer_(observer),
      rounds_(setup.rounds),
      seeded_(setup.seeded),
      progress_(setup.progress),
      lacks_means_(setup.lacks_means),
      optimizers_(model().optimizers) {
  if (setup.gpu) gpu_ = std::make_unique<GpuOptimizer>(*store_, std::move(setup.gpu));
}

void Replica::AwaitCatchUp(const compress::Compression& compression, uint32_t groups) {
  groups_ = groups;
  compression_ = compression;
  owes_catch_up_ = true;
}

absl::Status Replica::Apply(const net::Frame& update) {
  const uint64_t round = update.header.position;
  const auto kind = net::UpdateKind{update.header.kind};
  // Only a standby whose queue of updates has overflowed meets these kinds in the middle of a step.
  if (kind == net::UpdateKind::kBegin || kind == net::UpdateKind::kGiveUp ||
      kind == net::UpdateKind::kRows) {
    TurnBudget unlimited(UINT64_MAX, nullptr);
    BANYAN_RETURN_IF_ERROR(StepRows(unlimited));
  }
  switch (kind) {
    case net::UpdateKind::kBegin: {
      BANYAN_ASSIGN_OR_RETURN(const net::RoundTerms terms,
                              net::RoundTerms::DecodeStart(update.payload.view()));
      return Begin(round, terms);
    }
    case net::UpdateKind::kChunk:
    case net::UpdateKind::kAsk:
      return ApplyToChunk(update, home_);
    case net::UpdateKind::kRows:
      rows_.push_back(update);
      return absl::OkStatus();
    case net::UpdateKind::kStepRows:
      return BeginStepping();
    case net::UpdateKind::kComplete:
      if (in_latest()) attendance_ = update.payload.view();
      Complete();
      return absl::OkStatus();
    case net::UpdateKind::kGiveUp:
      GiveUp(round);
      return absl::OkStatus();
    case net::UpdateKind::kWrite:
      return Write(update.payload);
    case net::UpdateKind::kWhole:
      rounds_ = round;
      seeded_ = update.header.value != 0;
      intake_.reset();
      return progress_.Decode(update.payload.view())
                 ? absl::OkStatus()
                 : net::ProtocolError("a state lacks its progress");
    default:
      return (intake_ ? *intake_ : intake_.emplace(*store_)).Take(update, home_.budget);
  }
}

// A repair may complete a round for a second time.
void Replica::Complete() {
  if (latest_ && rounds_ < net::CallersRound(wire_round_ + 1)) {
    latest_->before = progress_;
    progress_.mid_step = latest_->terms.intent.auxiliary;
    progress_.steps += progress_.mid_step ? 0 : 1;
    progress_.from_file &= progress_.mid_step;
  }
  rounds_ = net::CallersRound(wire_round_ + 1);
  assigned_ = lacks_means_ = false;
  seeded_ = true;
  owes_catch_up_ &= !net::IsCatchUp(wire_round_);
}

void Replica::GiveUp(uint64_t round) {
  if (latest_ && latest_->round == round) latest_->open = false;
  progress_ = ProgressAt(round);
  rounds_ = std::min(rounds_, round);
}

absl::Status Replica::Write(const memory::Payload& request) {
  BANYAN_ASSIGN_OR_RETURN(StateAccess access, StateAccess::Parse(request, *store_));
  assigned_ = true;
  ++writing_;
  return AfterGathering([this, access = std::move(access)] {
    --writing_;
    if (access.request().part != net::StatePart::kProgress) {
      if (gpu_ && access.request().of_table == 0) gpu_->Forget(access.request().owner);
    } else if (latest_) {
      latest_->stepped.clear();
      latest_->rows_stepped = false;
    }
    return access.Write(progress_);
  });
}

absl::Status Replica::Begin(uint64_t round, const net::RoundTerms& terms) {
  const bool again =
      !net::IsCatchUp(round) && latest_ && latest_->round == net::CallersRound(round);
  rows_.clear();  // A shard that was lost may have sent its standby only some.
  if (again && latest_->open) return absl::OkStatus();
  if (net::CallersRound(round) != rounds_ || (codec_ == nullptr && !net::IsCatchUp(round)) ||
      terms.optimizers.size() != optimizers_.size() || (groups_ > 1 && terms.intent.auxiliary) ||
      (again && !latest_->stepped.empty() && latest_->terms.chunks != terms.chunks)) {
    return net::ProtocolError("a round does not follow from the shard's state");
  }
  for (size_t group = 0; group < optimizers_.size(); ++group) {
    if (terms.optimizers[group] != optimizers_[group])
      BANYAN_RETURN_IF_ERROR(model::ValidateChange(model(), group, terms.optimizers[group]));
  }
  if (net::IsCatchUp(round)) {
    codec_ =
        std::make_unique<ShardCodec>(compression_, model(), store_->blocks(), groups_, seeded_);
    if (schedule_ && schedule_->groups() != groups_) schedule_.reset();
  } else {
    // A step that was cut short starts over only after the auxiliary rounds that prepare it.
    if (again && terms.intent.auxiliary) NoteSteps(rounds_);
    Latest earlier = std::move(latest_).value_or(Latest());
    if (!again && !earlier.terms.intent.auxiliary) earlier = {};
    if (terms.intent.auxiliary) earlier.stepped.clear();
    latest_ = {.round = rounds_,
               .terms = terms,
               .stepped = std::move(earlier.stepped),
               .rows_stepped = earlier.rows_stepped,
               .full_tables = std::move(earlier.full_tables)};
  }
  wire_round_ = round;
  optimizers_ = terms.optimizers;
  if (!schedule_ || schedule_->sizes() != terms.chunks) {
    schedule_ =
        std::make_unique<model::ChunkSchedule>(model(), store_->blocks(), terms.chunks, groups_);
  }
  codec_->StartRound(terms.codecs.down);
  stages_.assign(schedule_->size(), Stage::kOpen);
  observer_.OnFreshRound();
  return absl::OkStatus();
}

absl::Status Replica::ApplyToChunk(const net::Frame& update, const Workspace& work) {
  const model::ChunkId id = update.header.value;
  const bool asked = net::UpdateKind{update.header.kind} == net::UpdateKind::kAsk;
  if (id >= stages_.size() || (*schedule_)[id].shard != store_->shard() ||
      (asked ? Answered(id) : Settled(id))) {
    return net::ProtocolError("an update fits no open chunk");
  }
  const model::Chunk& chunk = (*schedule_)[id];
  work.budget.Spend(chunk.count * sizeof(float));
  const net::ChunkOp op = update.header.op;
  stages_[id] = asked || op != net::ChunkOp::kStore ? Stage::kAnswered : Stage::kStored;
  if (asked) return SendValue(id, net::ChunkOp::kStore, work);
  if (!net::IsAveraged(op)) return Assign(update, work);
  const model::TensorSpec& tensor = model().tensors[chunk.tensor];
  if (!kernels::IsComputable(tensor.type))
    return net::ProtocolError("a tensor's type cannot be averaged");
  if (op == net::ChunkOp::kStepHeld) return StepHeld(id, work);
  const kernels::ElementType type =
      op == net::ChunkOp::kMean ? tensor.type : kernels::ElementType::kFloat32;
  if (update.payload.size() != chunk.count * kernels::ElementSize(type))
    return net::ProtocolError("an update does not match its tensor");
  if (op != net::ChunkOp::kMean) return Step(id, update.payload, work);
  if (latest_ && latest_->terms.intent.auxiliary && !tensor.scratch)
    BANYAN_RETURN_IF_ERROR(store_->Hold(chunk, update.payload.data()));
  return EmitResult(id, op, update.payload, work);
}

absl::Status Replica::StepHeld(model::ChunkId id, const Workspace& work) {
  const model::Chunk& chunk = (*schedule_)[id];
  if (!latest_ || chunk.tensor >= latest_->terms.intent.scales.size())
    return net::ProtocolError("a step has no scale for the mean that it uses");
  const memory::Payload gradient = work.pool.Take(chunk.count * sizeof(float));
  BANYAN_RETURN_IF_ERROR(store_->ScaleHeld(chunk, latest_->terms.intent.scales[chunk.tensor],
                                           reinterpret_cast<float*>(gradient.data())));
  return Step(id, gradient, work);
}

absl::Status Replica::Step(model::ChunkId id, const memory::Payload& gradient,
                           const Workspace& work) {
  if (optimizers_.empty() || !latest_ || net::IsCatchUp(wire_round_))
    return net::ProtocolError("a step has no optimizer");
  if (latest_->terms.intent.auxiliary) return net::ProtocolError("an auxiliary round has a step");
  if (!MarkStepped(latest_->stepped, id)) return SendValue(id, net::ChunkOp::kStep, work);
  const model::Chunk& chunk = (*schedule_)[id];
  const kernels::OptimizerSettings& settings = optimizers_[model().tensors[chunk.tensor].group];
  if (settings.kind == kernels::OptimizerSettings::Kind::kAdagrad)
    return net::ProtocolError("a step has no optimizer");
  for (const model::Chunk& part : store_->StillToStep(chunk, progress_.steps)) {
    memory::Payload own =
        gradient.Slice((part.offset - chunk.offset) * sizeof(float), part.count * sizeof(float));
    BANYAN_RETURN_IF_ERROR(gpu_ ? gpu_->Step(part, progress_.steps, settings, std::move(own))
                                : store_->Step(part, progress_.steps, settings,
                                               reinterpret_cast<const float*>(own.data())));
  }
  if (!gpu_) return SendValue(id, net::ChunkOp::kStep, work);
  // A standby's GPU may still be at a round that has been given up.
  return AfterUpdates([this, id, round = wire_round_] {
    return round == wire_round_ ? SendValue(id, net::ChunkOp::kStep, home_) : absl::OkStatus();
  });
}

bool Replica::MarkStepped(std::vector<bool>& stepped, model::ChunkId id) {
  const std::lock_guard lock(mutex_);
  stepped.resize(stages_.size());
  if (stepped[id]) return false;
  stepped[id] = true;
  return true;
}

absl::Status Replica::BeginStepping() {
  if (!latest_ || !in_latest() || std::exchange(latest_->rows_stepped, true))
    return net::ProtocolError("rows came outside their round");
  stepping_.emplace(Stepping());
  return StepRows(home_.budget);
}

absl::Status Replica::StepRows(TurnBudget& budget) {
  if (!stepping_ || !latest_) return absl::OkStatus();
  size_t& next = stepping_->next;
  size_t& row = stepping_->row;
  while (next < rows_.size()) {
    if (budget.spent()) return absl::OkStatus();
    const uint32_t table = rows_[next].header.value;
    std::optional<net::Rows> rows = table < model().tables.size()
                                        ? net::Rows::In(rows_[next].payload, model().tables[table])
                                        : std::nullopt;
    if (!rows) return net::ProtocolError("an update does not match its table");
    const model::TableSpec& spec = model().tables[table];
    if (row == 0 && (next == 0 || rows_[next - 1].header.value != table))
      store_->table(table).BeginStep();
    // While a checkpoint is being written, each row may cost a copy of all that lies around it.
    Snapshot* const snapshot = store_->snapshot();
    const size_t all = rows->keys.size();
    const size_t count = std::min<size_t>(all - row, snapshot != nullptr ? 32 : 4096);
    rows->keys = rows->keys.subspan(row, count);
    rows->values += row * spec.width;
    if (!store_->StepRows(table, *rows, optimizers_[spec.group])) latest_->full_tables.Add(table);
    budget.SpendOnRows(count, count * spec.row_bytes());
    if (snapshot != nullptr) budget.Spend(snapshot->TakeCopiedBytes());
    row += count;
    if (row < all) continue;
    row = 0;
    rows_[next++].payload = {};
  }
  rows_.clear();
  std::vector<GpuOptimizer::Then> waiting = std::move(stepping_->waiting);
  stepping_.reset();
  for (GpuOptimizer::Then& then : waiting) BANYAN_RETURN_IF_ERROR(AfterUpdates(std::move(then)));
  return absl::OkStatus();
}

absl::Status Replica::Assign(const net::Frame& update, const Workspace& work) {
  const model::ChunkId id = update.header.value;
  const model::Chunk& chunk = (*schedule_)[id];
  BANYAN_ASSIGN_OR_RETURN(const net::EncodedChunk value, codec_->Decode(chunk, update, work));
  BANYAN_RETURN_IF_ERROR(store_->Assign(chunk, value.payload.data()));
  {
    const std::lock_guard lock(mutex_);
    assigned_ = true;
    if (latest_ && !net::IsCatchUp(wire_round_)) latest_->sole_senders.Add(update.header.position);
  }
  if (gpu_) gpu_->OnAssigned(chunk);
  if (update.header.op != net::ChunkOp::kBroadcast) return absl::OkStatus();
  net::Frame down = ResultFrame(id, net::ChunkOp::kBroadcast, update.payload);
  down.header.codec = update.header.codec;
  down.header.root = static_cast<uint16_t>(update.header.position);
  // The kept copy costs no buffer while it waits for credit.
  if (update.header.codec == kernels::Codec::kDense) {
    BANYAN_ASSIGN_OR_RETURN(down.payload, store_->Value(chunk, work.engine));
  }
  work.on_result(std::move(down));
  return absl::OkStatus();
}

absl::Status Replica::SendValue(model::ChunkId id, net::ChunkOp op, const Workspace& work) {
  BANYAN_ASSIGN_OR_RETURN(memory::Payload value, store_->Value((*schedule_)[id], work.engine));
  return EmitResult(id, op, std::move(value), work);
}

absl::Status Replica::EmitResult(model::ChunkId id, net::ChunkOp op, memory::Payload dense,
                                 const Workspace& work) {
  net::Frame frame = ResultFrame(id, op, std::move(dense));
  BANYAN_RETURN_IF_ERROR(codec_->Encode((*schedule_)[id], frame, work));
  work.on_result(std::move(frame));
  return absl::OkStatus();
}

net::Frame Replica::ResultFrame(model::ChunkId id, net::ChunkOp op, memory::Payload payload) const {
  const model::TensorSpec& tensor = model().tensors[(*schedule_)[id].tensor];
  const net::FrameHeader header{.type = net::FrameType::kDown,
                                .op = op,
                                .element_type = tensor.type,
                                .round = wire_round_,
                                .value = id,
                                .lane = static_cast<uint8_t>(tensor.priority)};
  return {header, {}, std::move(payload)};
}

absl::Status Replica::AfterUpdates(GpuOptimizer::Then then) {
  if (stepping_) {
    stepping_->waiting.push_back(std::move(then));
    return absl::OkStatus();
  }
  if (!gpu_) return then();
  gpu_->AfterSteps(std::move(then));
  return absl::OkStatus();
}

absl::Status Replica::AfterGathering(GpuOptimizer::Then then) {
  if (gpu_) BANYAN_RETURN_IF_ERROR(gpu_->CopyToStore());
  return AfterUpdates(
      [this, then = std::move(then)]() mutable { return observer_.Alone(std::move(then)); });
}

absl::StatusOr<absl::Time> Replica::Advance(absl::Time now) {
  BANYAN_RETURN_IF_ERROR(StepRows(home_.budget));
  return gpu_ ? gpu_->Advance(now) : absl::InfiniteFuture();
}

bool Replica::IsAt(uint64_t rounds) const {
  const bool partly_stepped = latest_ && latest_->changed() &&
                              (latest_->round == rounds_ || latest_->terms.intent.auxiliary);
  return seeded_ && rounds_ == rounds && !assigned_ && !partly_stepped;
}

bool Replica::IsWithin(uint64_t round) const {
  return seeded_ && (rounds_ == round || (latest_ && latest_->round == round));
}

void Replica::NoteSteps(uint64_t round) {
  if (!latest_ || latest_->round != round || latest_->stepped.empty()) return;
  const model::ChunkSchedule chunks(model(), store_->blocks(), latest_->terms.chunks);
  for (model::ChunkId id = 0; id < chunks.size(); ++id) {
    const model::Chunk& chunk = chunks[id];
    if (latest_->stepped[id])
      store_->NoteStepped(chunk.block, ProgressAt(round).steps,
                          {chunk.offset, chunk.offset + chunk.count});
  }
}

void Replica::Describe(proto::Position& position) const {
  position.set_rounds(rounds_);
  position.set_seeded(seeded_);
  position.set_lacks_means(lacks_means_);
  position.set_owes_catch_up(owes_catch_up_ || codec_ == nullptr);
  if (!latest_) return;
  position.set_terms_round(latest_->round);
  position.set_terms(latest_->terms.Encode());
  position.set_open(latest_->open);
  position.set_stepped(latest_->changed());
  position.set_sole_senders(latest_->sole_senders.Encoded());
  net::IndexSet settled;
  for (model::ChunkId id = 0; id < stages_.size(); ++id) {
    if (Settled(id)) settled.Add(id);
  }
  position.set_settled(settled.Encoded());
}

void Replica::SendStateTo(const Recipient& to, absl::FunctionRef<void(net::Frame)> send) {
  SendState(*store_, progress_.steps, to, home_.pool, send);
  send(net::UpdateOf(net::UpdateKind::kWhole, rounds_, seeded_ ? 1 : 0,
                     home_.pool.Copy(progress_.Encode())));
}

}  // namespace banyan::server
