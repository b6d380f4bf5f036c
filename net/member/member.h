// What relays, shards and workers have in common: a session with the scheduler, a switchboard, and
// one outcome. Like all protocol logic it takes messages, frames and the time in and gives messages
// and frames out, so a MemberRuntime and the simulator can both drive it, from one thread.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/ids.h"
#include "net/transport/transport.h"
#include "net/tree/switchboard.h"
#include "net/wire/buffer_pool.h"
#include "net/wire/cluster_key.h"
#include "proto/control.pb.h"

namespace banyan {

// A member's surroundings, all of which outlive it.
struct MemberContext {
  Transport& transport;
  BufferPool& pool;
  ClusterKey key;
  std::function<void(proto::ClientMessage)> send;
  proto::Welcome welcome;
  proto::DataAddress address;
  std::string scheduler;  // Its address, for errors.
  std::string node;
};

// A worker that leaves between rounds closes its trees with kCancelled. That is no fault unless
// another worker goes on to need them.
inline bool IsDeparture(const absl::Status& cause) { return absl::IsCancelled(cause); }

class Member : public TreeHome {
 public:
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  virtual ~Member() = default;

  void OnControl(const proto::SchedulerMessage& message, absl::Time now);
  void OnSchedulerLost(const absl::Status& cause);

  // The process was told to stop.
  virtual void Stop() = 0;

  // Does all work that is due, and returns when to call again if nothing else happens.
  absl::Time Poll(absl::Time now);

  // Set once the member has ended. After one more Poll it holds no tree.
  const std::optional<absl::Status>& outcome() const { return outcome_; }
  bool lost_scheduler() const { return lost_scheduler_; }

 protected:
  explicit Member(MemberContext context);

  // Every message but pings and refusals, until the member has ended.
  virtual void OnMessage(const proto::SchedulerMessage& message, absl::Time now) = 0;
  // The member's own part of Poll.
  virtual absl::Time Advance(absl::Time /*now*/) { return absl::InfiniteFuture(); }
  virtual void OnFinished() {}
  virtual proto::Report Report() const;

  // Fills in the node and address.
  void Register(proto::Registration registration);
  void Send(proto::ClientMessage message) const { context_.send(std::move(message)); }

  // Asks the scheduler to end the job. One fault sets off others as processes exit, and only the
  // scheduler knows which came first, so its verdict becomes the outcome. `cause` does if no
  // verdict comes.
  void Fail(const absl::Status& cause);
  // The same, where the scheduler has been told in another way.
  void AwaitVerdict(const absl::Status& cause);
  bool failing() const { return awaited_.has_value() || outcome_.has_value(); }

  // Ends the member. Its neighbours in every tree are given `farewell`.
  void Finish(const absl::Status& outcome, const absl::Status& farewell);
  void Finish(const absl::Status& outcome) { Finish(outcome, outcome); }

  Switchboard& switchboard() { return switchboard_; }
  const std::string& node() const { return context_.node; }
  BufferPool& pool() { return context_.pool; }

 private:
  absl::Time WatchScheduler(absl::Time now);
  void SendReport() const;

  MemberContext context_;
  Switchboard switchboard_;
  std::optional<absl::Time> heard_at_;
  std::optional<absl::Status> awaited_;
  std::optional<absl::Time> verdict_due_;
  std::optional<absl::Status> outcome_;
  bool lost_scheduler_ = false;
};

}  // namespace banyan
