// RoundChunks tracks one engine's chunks of one round at a worker: which of them have gone up from
// the caller's tensors, and what has come down.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/turn_budget.h"
#include "memory/ring_queue.h"
#include "model/chunk_schedule.h"
#include "model/model.h"
#include "net/wire/frame.h"
#include "worker/protocol/round_calls.h"
#include "worker/protocol/worker_codec.h"

namespace banyan::worker {

// A ListenResults lists the tensors that the library has listened to in a round.
struct ListenResults {
  net::IndexSet listened;
  net::IndexSet incomplete;  // Some chunks of these tensors have not come.
  net::IndexSet means;
};

class RoundChunks {
 public:
  // `number` is the round's number on the wire.
  RoundChunks(uint64_t number, Rank rank, const model::Model& model, WorkerCodec& codec)
      : number_(number), rank_(rank), model_(model), codec_(codec) {}

  void Add(TensorCall call);
  // The caller has ended the round.
  void End();

  uint64_t number() const { return number_; }
  const net::IndexSet& pulls() const { return pulls_; }

  // `schedule` outlives the round's work. Its chunks are the group's, in the stripes whose bits are
  // set. A schedule that is `tentative` lasts until TakeBack, or until it is given again for good.
  void Start(const model::ChunkSchedule& schedule, uint32_t group, uint64_t stripes,
             bool tentative);
  // Nothing that has gone under the tentative schedule counts.
  void TakeBack();
  // On new trees, all chunks but the `settled` ones go again. No work may be pending on a GPU.
  // Unless they are to go `as_they_were`, they are encoded anew.
  void Repair(net::IndexSet settled, bool as_they_were);
  struct Uplink {
    absl::FunctionRef<void(net::Frame)> send;
    // `direct` says whether the chunk can be sent straight from GPU memory.
    absl::FunctionRef<bool(model::ChunkId, const memory::Payload&)> direct;
  };
  // Hands out chunks that have not gone yet, by priority and then in the order of the calls, until
  // a GPU wants no more, or the host's add up to `max_bytes` before compression. Returns true in
  // the second case.
  absl::StatusOr<bool> TakeUploads(const Uplink& uplink, uint64_t max_bytes, absl::Time now);
  // Hands out the chunks that a GPU has been given and that have come back.
  void TakeEncoded(absl::FunctionRef<void(net::Frame)> send);
  bool has_unsent() const {
    return codec_.gpus().uploading() ||
           std::ranges::any_of(unsent_, [](const auto& queue) { return !queue.empty(); });
  }
  // Returns where to receive the chunk, or nothing while its place in the caller's tensor is
  // unknown.
  memory::Payload Place(const net::FrameHeader& header, WorkerCodec::Direct direct) const;
  absl::Status OnDown(net::Frame frame);
  // Copies the results that came before their calls, until the budget is spent.
  absl::Status DeliverEarly(TurnBudget& budget);
  bool has_undelivered() const { return !undelivered_.empty(); }
  // Once every tree has finished, returns an error if a call got no answer.
  absl::Status CheckAnswered() const;
  // Adds to `listen_results` what the kListen calls have received.
  void NoteListenResults(ListenResults& listen_results) const;
  // Returns the ranks whose broadcasts this round waits for.
  net::IndexSet AwaitedRoots() const;

 private:
  struct Use {
    // Both payloads are dropped when the whole result has come.
    memory::Payload source;
    memory::Payload target;
    std::optional<CallKind> upload;
    std::optional<CallKind> download;
    Rank root = 0;
    bool mean = false;       // The last result was an all-reduce's mean, and not the value.
    size_t chunks_sent = 0;  // This count includes other engines' chunks too.
    std::optional<size_t> chunks_awaited;
    // These results came before the caller said where they go. They are at most the tensor's size.
    std::vector<net::Frame> early;
  };

  // Returns false if the GPU cannot take the chunk yet.
  absl::StatusOr<bool> Upload(const Uplink& uplink, const Use& use, model::ChunkId id,
                              absl::Time now);
  bool Owns(model::ChunkId id) const {
    return (*schedule_)[id].group == group_ && (stripes_ >> schedule_->StripeOf(id) & 1) != 0;
  }
  size_t& Awaited(uint32_t tensor, Use& use) const;
  bool IsOfThisRound(const net::FrameHeader& header) const;
  memory::Payload SliceOf(const memory::Payload& tensor, model::ChunkId id) const;
  absl::Status CheckAnswers(uint32_t tensor, const Use& use, const net::Frame& frame) const;
  absl::Status Deliver(uint32_t tensor, Use& use, const net::Frame& frame) const;
  void ReleaseIfAnswered(uint32_t tensor, Use& use) const;

  const uint64_t number_;
  const Rank rank_;
  const model::Model& model_;
  WorkerCodec& codec_;
  const model::ChunkSchedule* schedule_ = nullptr;
  bool tentative_ = false;
  uint32_t group_ = 0;
  uint64_t stripes_ = 0;
  absl::flat_hash_map<uint32_t, Use> uses_;
  // Each priority queues the tensors that still have chunks to send.
  std::array<memory::RingQueue<uint32_t>, model::kPriorities> unsent_;
  std::vector<uint32_t> uploaded_;           // Tensors that go up are listed in their calls' order.
  memory::RingQueue<uint32_t> undelivered_;  // These tensors have both a target and early results.
  net::IndexSet settled_;
  std::vector<bool> received_;  // The index is the chunk.
  // Compressed chunks stay here until their results come, since feedback must advance only once.
  absl::flat_hash_map<model::ChunkId, net::Frame> encoded_;
  net::IndexSet pulls_;
  bool ended_ = false;
};

}  // namespace banyan::worker
