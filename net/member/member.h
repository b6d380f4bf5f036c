// A Member is what relays, shards and workers have in common: a session with the scheduler,
// engines, and one outcome. Like all protocol logic it takes messages, frames and the time in and
// gives messages and frames out, so a MemberRuntime and the simulator can both drive it, from the
// home engine's thread. Its own logic sees only the time in which it was awake.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/awake_clock.h"
#include "base/ids.h"
#include "base/status.h"
#include "memory/buffer_pool.h"
#include "net/engine/engines.h"
#include "net/probe/burst.h"
#include "net/transport/transport.h"
#include "net/wire/cluster_key.h"
#include "proto/control.pb.h"

namespace banyan::net {

// A MemberContext has what a member uses, all of which outlives the member.
struct MemberContext {
  std::vector<EngineContext> engines;
  Engines::Park park;
  ClusterKey key;
  std::function<void(proto::ClientMessage)> send;
  // Drops the session, and tries for another until there is one.
  std::function<void()> reconnect;
  proto::Welcome welcome;
  proto::DataAddress address;
  std::string scheduler;  // This is the scheduler's address, for errors.
  std::string node;
  absl::Duration timeout;
  std::function<void(std::string_view)> log = [](std::string_view) {};
};

// Returns the closure for the trees of a member that the scheduler has sent away. Whether the job
// ends too is for the scheduler to tell the others.
inline Closure Dismissal(const absl::Status& verdict) {
  return verdict.ok() ? Closure::Done() : Closure::Broken(std::string(verdict.message()));
}

class Member : private EngineObserver {
 public:
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  virtual ~Member() = default;

  void OnControl(const proto::SchedulerMessage& message, absl::Time real);
  // The member goes on with the trees that it has.
  void OnSchedulerLost(const absl::Status& cause);
  void OnSchedulerBack(const proto::Welcome& welcome);

  // Later plans prefer these RDMA ports.
  void SetNearCards(const std::vector<std::string>& ports);

  // Stop is called when the process is told to stop.
  virtual void Stop() = 0;

  // Does all work that is due, and returns when to call again if nothing else happens.
  absl::Time Poll(absl::Time real);

  // Does what Poll does for one of the other engines, on that engine's thread.
  absl::Time PollEngine(size_t index, absl::Time real);
  // The other engines will have no more turns.
  void Shut() { engines_.Shut(); }

  // The outcome is set once the member has ended. After one more turn, an engine holds no tree.
  const std::optional<absl::Status>& outcome() const { return outcome_; }
  // Ends the member. Its neighbours in every tree are given `farewell`.
  void Finish(const absl::Status& outcome, const Closure& farewell);
  void Finish(const absl::Status& outcome) { Finish(outcome, Closure::For(outcome)); }

  proto::Report Report();
  // Returns why the scheduler is unreachable, if it is.
  const std::optional<absl::Status>& scheduler_error() const { return scheduler_error_; }

 protected:
  explicit Member(MemberContext context);

  // Gets every message but pings and refusals, until the member has ended. The engines are paused
  // and settled for all but grants.
  virtual void OnMessage(const proto::SchedulerMessage& message, absl::Time now) = 0;
  // The member's own part of Poll.
  virtual absl::Time Advance(absl::Time /*now*/) { return absl::InfiniteFuture(); }
  // The engines are paused for OnFinished and AddToReport.
  virtual void OnFinished() {}
  virtual void AddToReport(proto::Report& /*report*/) const {}
  // Returns this member's name in errors.
  virtual std::string Label() const { return node(); }
  // Returns whether the member can go on without a scheduler. If not, it ends after its timeout.
  virtual bool waits_out_scheduler() const = 0;
  // These two tell a new session what the member knows of its job, and then its open requests.
  virtual void AddRejoinState(proto::Registration& /*registration*/) const {}
  virtual void AskAgain() {}

  // Fills in the node, the address and any forwarding plane.
  void Register(proto::Registration registration);
  // The message is lost while the scheduler is away.
  void Send(proto::ClientMessage message) const {
    if (!scheduler_error_) context_.send(std::move(message));
  }
  void Notify(std::string_view text) const { context_.log(absl::StrCat(Label(), " ", text)); }
  // Asks for new trees.
  void ReportBroken(const TreeKey& tree, std::string_view cause, bool deserted = false) const;

  // Asks the scheduler to end the job. One fault sets off others as processes exit, and only the
  // scheduler knows which came first, so its verdict becomes the outcome. `cause` does if no
  // verdict comes.
  void Fail(const absl::Status& cause);
  // Does what Fail does, for a fault in this process, which the error then names.
  void FailHere(const absl::Status& cause) { Fail(WithContext(cause, Label())); }
  // Does what Fail does, where the scheduler has been told in another way.
  void AwaitVerdict(const absl::Status& cause);
  // Goes on as if the scheduler were away, and seeks no other.
  void Withdraw(const absl::Status& cause) { scheduler_error_ = cause; }
  bool failing() const { return failure_.has_value() || outcome_.has_value(); }

  Engines& engines() { return engines_; }
  Engine& engine() { return engines_.home(); }
  const std::string& node() const { return context_.node; }
  uint64_t identity() const { return registration_.identity(); }
  absl::Duration timeout() const { return context_.timeout; }
  // The scheduler has been away, and has not taken the job up again.
  bool alone() const { return alone_; }
  void EndAlone() { alone_ = false; }
  AwakeClock& clock() { return engine().clock(); }

 private:
  void OnClientFailed(const absl::Status& cause) override { FailHere(cause); }
  void OnHopDead(const TreeKey& tree, std::string_view parent, std::string_view child,
                 std::string_view cause) override;
  void OnMulticastUnusable(const TreeKey& tree, std::string_view cause) override;
  void OnBurstFrame(ConnectionId connection, const Frame& frame) override;
  void OnHopFar() override { has_far_hop_ = true; }
  void OnHopSlow(const TreeKey& tree, const TreePart::Child& child) override;

  void OnProbe(const proto::Probe& order, absl::Time now);
  absl::Time AdvanceBursts(absl::Time now);
  absl::Time WatchScheduler(absl::Time now);
  absl::Time NextTick(absl::Time now) const;
  void SetHopTimeout();
  void SendReport();
  void SendFarHops();

  MemberContext context_;
  Engines engines_;
  std::optional<BurstSender> burst_;
  BurstReceiver burst_receiver_{context_.engines.front().transport, context_.engines.front().pool};
  proto::Registration registration_;
  std::optional<absl::Time> heard_at_;
  std::optional<absl::Status> scheduler_error_;
  std::optional<absl::Time> idle_since_;  // Since then, there has been no tree and no scheduler.
  bool alone_ = false;
  bool has_far_hop_ = false;  // The scheduler has yet to hear of a hop with a long round trip.
  // A member runs until it has an outcome. One that has failed first awaits the scheduler's
  // verdict.
  struct Failure {
    absl::Status cause;
    absl::Time verdict_due = absl::InfiniteFuture();  // The next turn sets the deadline.
  };
  std::optional<Failure> failure_;
  std::optional<absl::Status> outcome_;
};

}  // namespace banyan::net
