// A worker's rows on its trees: the gradients of a round, and lookups, which belong to no round and
// are simply asked again on new trees.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "net/tree/switchboard.h"
#include "worker/protocol/call.h"
#include "worker/protocol/worker_trees.h"

namespace banyan {

struct Lookup {
  uint32_t table = 0;
  DistinctKeys keys;
  float* rows = nullptr;  // The caller's.
  Completion done;
};

class RowTraffic {
 public:
  // All outlive it.
  RowTraffic(const Model& model, Rank rank, const WorkerTrees& trees, Switchboard& board,
             BufferPool& pool)
      : model_(model), rank_(rank), trees_(trees), board_(board), pool_(pool) {}

  // Every shard gets at least one frame, so that all count the table's step. The trees are
  // complete.
  void Push(uint64_t round, uint32_t table, const RowBatch& batch);

  void Add(Lookup lookup);
  void OnNewTrees();
  absl::Status OnAnswer(const Frame& frame);
  // Asks for as much as may be under way.
  void Advance();
  void Fail(const absl::Status& error);
  bool waiting() const { return !lookups_.empty(); }

 private:
  struct Open {
    Lookup lookup;
    size_t lacking = 0;  // Keys. 0 until it has been cut into parts.
  };
  struct Part {
    std::list<Open>::iterator of;
    uint32_t shard = 0;
    std::vector<uint32_t> numbers;
  };

  size_t RowsInFrame(uint32_t table) const;
  Frame FrameFor(ChunkOp op, uint64_t round, uint32_t table, Payload payload) const;
  void Submit(uint32_t shard, Frame frame);
  void Cut(std::list<Open>::iterator open);

  const Model& model_;
  const Rank rank_;
  const WorkerTrees& trees_;
  Switchboard& board_;
  BufferPool& pool_;
  std::vector<size_t> turns_;  // By shard: its frames so far, which take its trees in turn.

  std::list<Open> lookups_;
  std::deque<Part> unasked_;
  absl::flat_hash_map<uint64_t, Part> asked_;
  uint64_t parts_ = 0;
};

}  // namespace banyan
