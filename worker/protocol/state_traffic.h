// StateTraffic carries a worker's reads and writes of the shards' state, on the worker's thread.
// They belong to no round, go one call at a time, and start over on new trees.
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

// A StateCall has passed a CallChecker. Its memory is the caller's, on the host.
struct StateCall {
  net::StatePart part = net::StatePart::kProgress;
  bool writes = false;
  std::span<std::byte> data;
  std::span<const uint64_t> keys;  // The call names the rows of these keys.
  bool of_table = false;
  uint32_t owner = 0;  // This is the index of the tensor or the table.
  Completion done;
};

class StateTraffic {
 public:
  // The model, the trees and the engine must outlive this object.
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
  // A Part is one request to one shard.
  struct Part {
    uint32_t shard = 0;
    net::StateRequest request;
    std::span<std::byte> data;  // This is its share of the call's data, unless it names rows.
    std::vector<size_t> rows;   // The part's rows have these indexes among the call's keys.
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
  // The remaining fields are about the first call.
  bool cut_ = false;
  std::deque<Part> unasked_;
  absl::flat_hash_map<uint64_t, Part> asked_;
  size_t key_bytes_ = 0;  // This many bytes of keys have come so far.
  uint64_t parts_ = 0;
};

}  // namespace banyan::worker
