#include "worker/protocol/worker_stripes.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "worker/protocol/round_queue.h"

namespace banyan::worker {
namespace {

// Compressing more than this in one turn would keep the first chunks from leaving meanwhile.
constexpr uint64_t kMaxCompressedInTurn = kMiB;

}  // namespace

void RoundOutcome::Add(const RoundOutcome& other) {
  answered.Update(other.answered);
  awaited_roots.Add(other.awaited_roots);
  listen_results.listened.Add(other.listen_results.listened);
  listen_results.incomplete.Add(other.listen_results.incomplete);
  listen_results.means.Add(other.listen_results.means);
  full_tables.Add(other.full_tables);
  record.elements += other.record.elements;
  record.dense_bytes += other.record.dense_bytes;
  record.exact_bytes += other.record.exact_bytes;
  record.down_bytes += other.record.down_bytes;
  up_bytes += other.up_bytes;
}

WorkerStripes::WorkerStripes(const Setup& setup, net::Engine& engine,
                             const compress::Compression& compression, GpuTensors gpus,
                             const WorkerStripes* sibling)
    : net::StripeClient(engine, net::Purpose::kRound),
      setup_(setup),
      codec_(compression, setup.model, engine.encoder(), engine.pool(), std::move(gpus),
             sibling != nullptr ? &sibling->codec_ : nullptr) {}

bool WorkerStripes::IsOwn(const net::TreeKey& tree) const {
  return setup_.trees.stripes().EngineOf(tree.tree, engine().all().size()) == engine().index();
}

RoundChunks& WorkerStripes::RoundAt(uint64_t number) {
  return rounds_.try_emplace(number, number, setup_.rank, setup_.model, codec_).first->second;
}

void WorkerStripes::Drop(uint64_t number) {
  if (current_ != nullptr && current_->number() == number) {
    current_ = nullptr;
    ahead_.reset();
    answered_ = false;
    outcome_ = {};
    stage_ = Stage::kAwaitingTerms;
  }
  // A call's completion may name another round.
  rounds_.extract(number);
}

void WorkerStripes::AwaitTerms() {
  stage_ = Stage::kAwaitingTerms;
  early_.clear();
}

void WorkerStripes::Open(uint64_t number, const model::ChunkSchedule* schedule) {
  current_ = &RoundAt(number);
  schedule_ = schedule;
  lanes_finished_ = 0;
  if (schedule == nullptr) return;
  uint64_t stripes = 0;
  for (size_t stripe = engine().index(); stripe < net::kMaxEngines; stripe += engine().all().size())
    stripes |= uint64_t{1} << stripe;
  current_->Start(*schedule, setup_.group, stripes, ahead_ != nullptr);
}

void WorkerStripes::SendAhead(uint64_t number,
                              std::shared_ptr<const model::ChunkSchedule> schedule) {
  ahead_ = std::move(schedule);
  stage_ = Stage::kSending;
  Open(number, ahead_.get());
}

void WorkerStripes::TakeBack() {
  std::exchange(current_, nullptr)->TakeBack();
  ahead_.reset();
  stage_ = Stage::kAwaitingTerms;
}

absl::Status WorkerStripes::Start(uint64_t number, const model::ChunkSchedule* schedule) {
  if (std::exchange(ahead_, nullptr) == nullptr) stage_ = Stage::kReceiving;
  Open(number, schedule);
  for (net::Frame& frame : std::exchange(early_, {}))
    BANYAN_RETURN_IF_ERROR(OnResult(std::move(frame)));
  return absl::OkStatus();
}

memory::Payload WorkerStripes::PlaceChunk(const net::FrameHeader& header, Direct direct) {
  return current_ == nullptr || ahead_ != nullptr || stage_ == Stage::kFinished
             ? memory::Payload()
             : current_->Place(header, direct);
}

absl::Status WorkerStripes::OnTreeFrame(const net::TreeKey& tree, net::Frame frame) {
  if (tree.epoch != setup_.trees.epoch()) return absl::OkStatus();
  if (frame.header.type == net::FrameType::kStart) {
    return setup_.courier.ToHome(
        engine(), [&queue = setup_.queue,
                   start = engine().LendTo(engine().all().home(), std::move(frame))]() mutable {
          return queue.OnTerms(std::move(start));
        });
  }
  if (frame.header.type == net::FrameType::kData || frame.header.type == net::FrameType::kResume) {
    return engine().is_home() ? setup_.queue.OnAnswer(frame)
                              : net::ProtocolError("an answer came in the wrong stripe");
  }
  const bool has_terms =
      stage_ != Stage::kAwaitingTerms && stage_ != Stage::kFinished && ahead_ == nullptr;
  if (engine().is_home() || has_terms) return OnResult(std::move(frame));
  early_.push_back(std::move(frame));
  return absl::OkStatus();
}

absl::Status WorkerStripes::OnResult(net::Frame frame) {
  if (current_ == nullptr || frame.header.round != current_->number())
    return net::ProtocolError("a result came outside its round");
  if (frame.header.type == net::FrameType::kFinish) {
    ++lanes_finished_;
    outcome_.up_bytes += uint64_t{frame.header.value} * net::kFinishUnit;
    outcome_.full_tables.Add(net::IndexSet::DecodeOrEmpty(frame.payload.view()));
    return absl::OkStatus();
  }
  if (schedule_ == nullptr) return absl::OkStatus();
  result_bytes_ += frame.payload.size();
  answered_ = true;
  if (frame.header.value < schedule_->size()) meter().OnReceived(Measure(frame));
  return current_->OnDown(std::move(frame));
}

RoundMeter::Chunk WorkerStripes::Measure(const net::Frame& frame) const {
  const model::Chunk& chunk = (*schedule_)[frame.header.value];
  return {chunk.tensor, chunk.count * kernels::ElementSize(setup_.model.tensors[chunk.tensor].type),
          frame.payload.size()};
}

absl::StatusOr<absl::Time> WorkerStripes::Advance(absl::Time now) {
  BANYAN_RETURN_IF_ERROR(Collect(now));
  if (setup_.trees.complete()) {
    BANYAN_RETURN_IF_ERROR(Upload(now));
    own_meter_.SetTimeLost(engine().clock().lost());
    own_meter_.Stamp(setup_.model, now);
    EndLanes();
  }
  return StartGpus(now);
}

absl::Status WorkerStripes::Collect(absl::Time now) {
  more_to_upload_ = false;
  BANYAN_RETURN_IF_ERROR(codec_.gpus().Finish(now));
  if (current_ == nullptr) {
    codec_.gpus().TakeUploaded([](const net::Frame& /*of a round that was dropped*/) {});
    return absl::OkStatus();
  }
  if (!setup_.trees.complete())
    current_->TakeEncoded([](const net::Frame& /*for a repair to send*/) {});
  return current_->DeliverEarly(engine().budget());
}

absl::Status WorkerStripes::Upload(absl::Time now) {
  if (stage_ < Stage::kSending || !current_->has_unsent()) return absl::OkStatus();
  // The engine uploads once in a turn, though a turn may come round several times.
  if (std::exchange(uploaded_at_, now) == now) {
    more_to_upload_ = true;
    return absl::OkStatus();
  }
  const auto tree_of = [&](model::ChunkId id) {
    return setup_.trees.Key((*schedule_)[id].shard, schedule_->TreeOf(id));
  };
  const auto send = [&](net::Frame frame) {
    const net::TreeKey tree = tree_of(frame.header.value);
    meter().OnSent(Measure(frame));
    frame.header.ahead = ahead_ != nullptr ? 1 : 0;
    engine().Submit(tree, std::move(frame));
  };
  const auto direct = [&](model::ChunkId id, const memory::Payload& memory) {
    return engine().SendsDirectly(tree_of(id), memory);
  };
  BANYAN_ASSIGN_OR_RETURN(
      more_to_upload_,
      current_->TakeUploads({send, direct}, codec_.enabled() ? kMaxCompressedInTurn : UINT64_MAX,
                            now));
  return absl::OkStatus();
}

void WorkerStripes::EndLanes() {
  if (stage_ == Stage::kEnding && !current_->has_unsent()) {
    stage_ = Stage::kEnded;
    net::Frame end{{.type = net::FrameType::kEnd, .round = current_->number()},
                   net::IndexSet::Of(setup_.rank),
                   engine().pool().Copy(current_->pulls().Encoded())};
    end.header.ahead = ahead_ != nullptr ? 1 : 0;
    const uint32_t lanes = setup_.trees.lanes();
    lanes_open_ = lanes * std::ranges::count_if(setup_.trees.keys(),
                                                std::bind_front(&WorkerStripes::IsOwn, this));
    for (uint32_t lane = 0; lane < lanes; ++lane) {
      end.header.lane = static_cast<uint8_t>(lane);
      SendToAllTrees(end);
    }
  }
  if (stage_ != Stage::kEnded || lanes_finished_ < lanes_open_ || codec_.gpus().downloading() ||
      current_->has_undelivered())
    return;
  stage_ = Stage::kFinished;
  RoundOutcome outcome = std::exchange(outcome_, {});
  outcome.answered = current_->CheckAnswered();
  if (!outcome.answered.ok()) outcome.awaited_roots = current_->AwaitedRoots();
  current_->NoteListenResults(outcome.listen_results);
  outcome.record = codec_.TakeRecord();
  std::optional<RoundMeter> measured;
  if (!engine().is_home()) measured = std::exchange(own_meter_, own_meter_.Blank());
  setup_.courier.TellHome(engine(),
                          [this, outcome = std::move(outcome), measured = std::move(measured)] {
                            if (measured) setup_.meter.Add(*measured);
                            setup_.queue.OnEngineFinished(outcome);
                          });
}

absl::StatusOr<absl::Time> WorkerStripes::StartGpus(absl::Time now) {
  BANYAN_ASSIGN_OR_RETURN(const absl::Time wake, codec_.gpus().Start(now));
  return more_to_upload_ ? now + absl::Nanoseconds(1) : wake;
}

void WorkerStripes::SendToAllTrees(const net::Frame& frame) {
  for (const net::TreeKey& tree : setup_.trees.keys()) {
    if (IsOwn(tree)) engine().Submit(tree, frame);
  }
}

}  // namespace banyan::worker
