// WorkerStripes does one engine's part of a worker's rounds: it compresses its stripes' chunks and
// sends them up, and puts their results into the caller's tensors. The RoundQueue, on the home
// engine, says how far a round may go, and hears when this engine has finished it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "net/engine/engines.h"
#include "worker/protocol/round_chunks.h"
#include "worker/protocol/round_meter.h"
#include "worker/protocol/worker_trees.h"

namespace banyan::worker {

class RoundQueue;

// A RoundOutcome says what a round has come to, on one engine or on all.
struct RoundOutcome {
  absl::Status answered;  // The status is an error where a call got no answer.
  net::IndexSet awaited_roots;
  ListenResults listen_results;
  net::IndexSet full_tables;
  compress::RoundRecord record;
  uint64_t up_bytes = 0;

  void Add(const RoundOutcome& other);
};

class WorkerStripes final : public net::StripeClient {
 public:
  // All that a Setup refers to must outlive the WorkerStripes.
  struct Setup {
    Rank rank;
    uint32_t group;
    const model::Model& model;
    const WorkerTrees& trees;
    RoundMeter& meter;  // This meter is the home engine's.
    const net::Courier& courier;
    RoundQueue& queue;  // The queue is called only on the home engine's thread.
  };

  // A round's stage says how far it may go on this engine.
  enum class Stage {
    kAwaitingTerms,
    kReceiving,  // Results may come, but nothing may go up yet.
    kSending,    // Chunks go up as the caller gives them.
    kEnding,     // The trees are to be told, after the last chunk, that no more will follow.
    kEnded,
    kFinished,
  };

  // `sibling` is the home engine's WorkerStripes, or null on the home engine itself.
  WorkerStripes(const Setup& setup, net::Engine& engine, const compress::Compression& compression,
                GpuTensors gpus, const WorkerStripes* sibling);

  WorkerCodec& codec() { return codec_; }

  // Rounds have the wire's numbers. A round exists from when it is first named until it is dropped.
  RoundChunks& RoundAt(uint64_t number);
  void Drop(uint64_t number);
  // Sends the round's chunks ahead of its terms, cut as the last round's. Start makes them count.
  void SendAhead(uint64_t number, std::shared_ptr<const model::ChunkSchedule> schedule);
  // Discards the chunks that were sent ahead, so that the round awaits its terms again.
  void TakeBack();
  // The round's terms have come. A round that is only replayed for others' sake has no schedule.
  absl::Status Start(uint64_t number, const model::ChunkSchedule* schedule);
  // Passes a kStart frame into all of this engine's trees.
  void Announce(const net::Frame& start) { SendToAllTrees(start); }
  void Allow(Stage stage) { stage_ = std::max(stage_, stage); }
  // The trees are gone, and the round will start again on new ones.
  void AwaitTerms();

  absl::Status OnTreeFrame(const net::TreeKey& tree, net::Frame frame) override;
  memory::Payload PlaceChunk(const net::FrameHeader& header, Direct direct) override;

  // Advance does these four in order. The home engine calls them among its own steps.
  absl::StatusOr<absl::Time> Advance(absl::Time now) override;
  absl::Status Collect(absl::Time now);
  absl::Status Upload(absl::Time now);
  void EndLanes();
  absl::StatusOr<absl::Time> StartGpus(absl::Time now);

  // Returns whether a result has come in the round that is in the trees.
  bool answered() const { return answered_; }
  bool gpus_idle() { return !codec_.gpus().uploading() && !codec_.gpus().downloading(); }
  uint64_t result_bytes() const { return result_bytes_; }

 private:
  void Open(uint64_t number, const model::ChunkSchedule* schedule);
  bool IsOwn(const net::TreeKey& tree) const;
  RoundMeter& meter() { return engine().is_home() ? setup_.meter : own_meter_; }
  RoundMeter::Chunk Measure(const net::Frame& frame) const;
  absl::Status OnResult(net::Frame frame);
  void SendToAllTrees(const net::Frame& frame);

  const Setup setup_;
  WorkerCodec codec_;
  RoundMeter own_meter_ = setup_.meter.Blank();
  std::map<uint64_t, RoundChunks> rounds_;

  // The following fields belong to the round that is in the trees.
  RoundChunks* current_ = nullptr;
  const model::ChunkSchedule* schedule_ = nullptr;
  // While chunks go ahead, this keeps `schedule_` alive, since the home engine may drop that.
  std::shared_ptr<const model::ChunkSchedule> ahead_;
  Stage stage_ = Stage::kAwaitingTerms;
  size_t lanes_open_ = 0;  // The count is over all of this engine's trees.
  size_t lanes_finished_ = 0;
  bool answered_ = false;
  RoundOutcome outcome_;

  // These results have come while the home engine was still to hear of their round's terms.
  std::vector<net::Frame> early_;
  uint64_t result_bytes_ = 0;
  absl::Time uploaded_at_;
  bool more_to_upload_ = false;  // More must be uploaded in the very next turn.
};

}  // namespace banyan::worker
