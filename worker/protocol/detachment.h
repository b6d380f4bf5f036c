// A worker's time away from its job's trees. For each of its caller's rounds it fetches the values
// from the shards by unicast, until the scheduler takes it back or a round needs the trees.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "net/engine/engine.h"
#include "net/wire/update.h"
#include "proto/control.pb.h"
#include "worker/protocol/quorum_policy.h"

namespace banyan {

class Detachment final : private TransferClient {
 public:
  struct Setup {
    TransferId fetches;
    QuorumPolicy& quorum_policy;
    Copies& copies;
    Engine& engine;
    // Workers then hold other bits than the shards, so only the trees can answer a round.
    bool lossy;
    std::function<void(proto::ClientMessage)> send;
  };

  // All that it refers to outlives it.
  explicit Detachment(Setup setup)
      : TransferClient(setup.engine, Purpose::kFetch), setup_(std::move(setup)) {}
  ~Detachment() { setup_.engine.Abandon(setup_.fetches); }

  // Returns when to call again.
  absl::Time Advance(absl::Time now);
  bool needs_trees() const { return needs_trees_; }

 private:
  struct Fetch {
    Results results{.version = kInMidRound};
    Turnout attendance;
    uint64_t ticket = 0;
    uint32_t shards_done = 0;
  };

  std::optional<Closure> OnTreeOpened(const TreePart& part) override;
  void OnTreeClosed(const TreeKey& stream, const Closure& closure) override;
  absl::Status OnTreeFrame(const TreeKey& stream, Frame frame) override;
  absl::Status Take(Fetch& fetch, const Frame& frame) const;
  void Ask(const IndexSet& tensors) const;
  void EndFetch();

  const Setup setup_;
  std::optional<Fetch> fetch_;
  IndexSet wanted_;
  uint64_t last_ticket_ = 0;  // Streams up to this one are of fetches that have ended.
  bool needs_trees_ = false;
};

}  // namespace banyan
