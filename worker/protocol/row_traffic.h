// RowTraffic moves a worker's rows on its trees: the gradients of a round, and lookups, which
// belong to no round and are simply asked again on new trees.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "net/engine/engine.h"
#include "worker/protocol/call.h"
#include "worker/protocol/key_splitter.h"
#include "worker/protocol/worker_trees.h"

namespace banyan::worker {

struct Lookup {
  uint32_t table = 0;
  DistinctKeys keys;
  float* rows = nullptr;  // The rows are written into this buffer, which the caller owns.
  Completion done;
};

class RowTraffic {
 public:
  // The model, the trees and the engine must outlive this object.
  RowTraffic(const model::Model& model, Rank rank, const WorkerTrees& trees, net::Engine& engine)
      : model_(model), rank_(rank), trees_(trees), engine_(engine) {}

  // The trees are complete for these two.
  KeySplitter Split(uint32_t table, std::span<const uint64_t> keys) const;
  // Sends some of the batch's `unsent` rows, and returns whether none is left. Every shard gets at
  // least one frame, so that all count the table's step.
  bool Push(uint64_t round, uint32_t table, const RowBatch& batch, KeySplitter& unsent);

  void Add(Lookup lookup);
  void OnNewTrees();
  absl::Status OnAnswer(const net::Frame& frame);
  // Asks for as much as may be under way, and completes the lookups that have all their answers.
  void Advance();
  void Fail(const absl::Status& error);
  bool waiting() const { return !lookups_.empty(); }

 private:
  struct Open {
    Lookup lookup;
    size_t lacking = 0;  // The lookup still lacks the rows of this many distinct keys.
    std::optional<KeySplitter> unasked;
    // Once no row is lacking, this many of the keys as they were given have theirs.
    size_t filled = 0;
  };
  struct Part {
    std::list<Open>::iterator of;
    std::vector<uint32_t> numbers;
  };

  void Submit(uint32_t shard, net::FrameHeader header, memory::Payload payload);
  bool HasBacklog() const;
  void Ask(std::list<Open>::iterator open);
  // Gives each key that was given again the row of its first. Returns whether all have theirs.
  bool FillRepeats(Open& open);

  const model::Model& model_;
  const Rank rank_;
  const WorkerTrees& trees_;
  net::Engine& engine_;
  // `turns_` counts each shard's frames so far, which take its trees in turn.
  std::vector<size_t> turns_;

  std::list<Open> lookups_;
  absl::flat_hash_map<uint64_t, Part> asked_;
  uint64_t parts_ = 0;
};

}  // namespace banyan::worker
