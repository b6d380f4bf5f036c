// A worker's reads and writes of the shards' state. They belong to no round, go one call at a time,
// and start over on new trees. It runs on the worker's thread.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "model/layout.h"
#include "net/engine/engine.h"
#include "net/wire/state_request.h"
#include "worker/protocol/call.h"
#include "worker/protocol/worker_trees.h"

namespace banyan::worker {

// It has passed a CallChecker. Its memory is the caller's, on the host.
struct StateCall {
  net::StatePart part = net::StatePart::kProgress;
  bool writes = false;
  std::span<std::byte> data;
  std::span<const uint64_t> keys;  // These are the keys of the rows that it names.
  bool of_table = false;
  uint32_t owner = 0;  // The tensor or the table.
  Completion done;
};

class StateTraffic {
 public:
  // All outlive it.
  StateTraffic(const model::Model& model, Rank rank, const WorkerTrees& trees, net::Engine& engine)
      : model_(model), rank_(rank), trees_(trees), engine_(engine) {}

  void Add(StateCall call) { calls_.push_back(std::move(call)); }
  void OnNewTrees();
  absl::Status OnAnswer(const net::Frame& frame);
  // Asks for as much as may be under way. `blocks` is the present layout.
  void Advance(std::span<const model::Block> blocks);
  void Fail(const absl::Status& error);
  bool waiting() const { return !calls_.empty(); }

 private:
  // One request to one shard.
  struct Part {
    uint32_t shard = 0;
    net::StateRequest request;
    std::span<std::byte> data;  // Its share of the call's, unless it names rows.
    std::vector<size_t> rows;   // The numbers of those among the call's keys.
  };

  Part& AddPart(uint32_t shard, uint32_t owner, std::span<std::byte> data);
  void Cut(std::span<const model::Block> blocks);
  void CutTensor(std::span<const model::Block> blocks);
  void CutRows();
  memory::Payload PayloadOf(const Part& part) const;
  absl::Status Take(Part part, std::string_view answer);
  size_t FrameBytes() const;

  const model::Model& model_;
  const Rank rank_;
  const WorkerTrees& trees_;
  net::Engine& engine_;

  std::deque<StateCall> calls_;
  // The rest is about the first of them.
  bool cut_ = false;
  std::deque<Part> unasked_;
  absl::flat_hash_map<uint64_t, Part> asked_;
  size_t key_bytes_ = 0;  // So many bytes of keys have come so far.
  uint64_t parts_ = 0;
};

}  // namespace banyan::worker
