// A Detachment is a worker's time away from its job's trees. For each of its caller's rounds it
// fetches the shards' values by unicast, until the scheduler takes it back or a round needs trees.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "net/engine/engine.h"
#include "net/wire/update.h"
#include "proto/control.pb.h"
#include "worker/protocol/quorum_policy.h"

namespace banyan::worker {

class Detachment final : private net::TransferClient {
 public:
  struct Setup {
    net::TransferId fetches;
    QuorumPolicy& quorum_policy;
    Copies& copies;
    net::Engine& engine;
    // Lossy codecs leave workers other bits than the shards, so only the trees can answer a round.
    bool lossy;
    std::function<void(proto::ClientMessage)> send;
  };

  // All that `setup` refers to must outlive the detachment.
  explicit Detachment(Setup setup)
      : net::TransferClient(setup.engine, net::Purpose::kFetch), setup_(std::move(setup)) {}
  ~Detachment() { setup_.engine.Abandon(setup_.fetches); }

  // Returns when to call again.
  absl::Time Advance(absl::Time now);
  bool needs_trees() const { return needs_trees_; }

 private:
  struct Fetch {
    Results results{.version = net::kInMidRound};
    RoundAttendance attendance;
    uint64_t ticket = 0;
    uint32_t shards_done = 0;
  };

  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  void OnTreeClosed(const net::TreeKey& stream, const net::Closure& closure) override;
  absl::Status OnTreeFrame(const net::TreeKey& stream, net::Frame frame) override;
  absl::Status Take(Fetch& fetch, const net::Frame& frame) const;
  void Ask(const net::IndexSet& tensors) const;
  void EndFetch();

  const Setup setup_;
  std::optional<Fetch> fetch_;
  net::IndexSet wanted_;
  uint64_t last_ticket_ = 0;  // Streams up to this one are of fetches that have ended.
  bool needs_trees_ = false;
};

}  // namespace banyan::worker
