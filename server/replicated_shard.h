// A ReplicatedShard is all that a server holds of one shard, across regroupings: the replica, the
// results that workers may still lack, and its end of the replication between shard and standby.
//
// A result leaves a shard only when the standby has the update that made it. So the standby is
// never behind any worker, and can take over in the middle of a round.
#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <variant>

#include "net/engine/engine.h"
#include "server/fetch_server.h"
#include "server/replica.h"
#include "server/replication.h"
#include "server/result_log.h"

namespace banyan::server {

class ReplicatedShard final : private Replica::Observer {
 public:
  // `since` is 0 for a standby, whose state has yet to come. `on_closed` hears when its replication
  // ends from outside.
  ReplicatedShard(Replica::Setup setup, uint64_t since, net::Engine& engine,
                  ReplicationEnd::OnClosed on_closed)
      : engine_(engine),
        on_closed_(std::move(on_closed)),
        since_(since),
        replica_(std::move(setup),
                 {engine.pool(), engine.encoder(), engine.budget(),
                  std::bind_front(&ReplicatedShard::AddResult, this)},
                 *this) {}

  Replica& replica() { return replica_; }
  ResultLog& results() { return results_; }
  // Returns the epoch in which this server got the state.
  uint64_t since() const { return since_; }
  void Describe(proto::Position& position) const;

  // The next eight methods are for a shard, and not for a standby.
  absl::Status Apply(const net::Frame& update);
  // These two do the rest of Apply for an update that a ShardStripes has applied.
  void Replicate(const net::Frame& update);
  void AddResult(net::Frame frame) {
    results_.Add({.frame = std::move(frame), .updates = updates()});
  }
  bool has_standby() const { return std::holds_alternative<ReplicationSender>(replication_); }
  // These two count the updates that have been sent to the standby, and those that it has applied.
  uint64_t updates() const;
  uint64_t followed() const;
  // `then` runs once the standby has the whole state.
  absl::Status AddStandby(const net::TreeKey& stream, std::string_view opening,
                          std::function<void()> then);
  FetchServer& fetches() { return fetches_ ? *fetches_ : fetches_.emplace(engine_, replica_); }

  // Makes this server the standby at the far end of the stream.
  void Follow(const net::TreeKey& stream);

  // Returns null where a shard has no standby, or a standby no longer follows.
  const ReplicationEnd* replication() const;
  void EndReplication() { replication_.emplace<std::monostate>(); }
  bool copying() const;

  // While a fetch is reading the values, no chunk may be applied.
  bool serving_fetches() const { return fetches_ && fetches_->busy(); }
  bool idle() const { return replica_.idle() && !serving_fetches(); }
  // Returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now);

 private:
  void OnFreshRound() override { results_.Clear(); }
  absl::Status Alone(GpuOptimizer::Then then) override;

  net::Engine& engine_;
  const ReplicationEnd::OnClosed on_closed_;
  uint64_t since_;
  ResultLog results_;
  Replica replica_;
  // These two come after the replica, since the frames that they have sent view its memory.
  std::variant<std::monostate, ReplicationSender, ReplicationReceiver> replication_;
  std::optional<FetchServer> fetches_;
};

}  // namespace banyan::server
