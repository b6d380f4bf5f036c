// A Client stands behind a banyan::Worker: it checks the caller's requests, and passes them to a
// WorkerMember that runs on a thread of its own. Any thread may call a client.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <thread>

#include "absl/status/statusor.h"
#include "net/member/member_runtime.h"
#include "worker/mailbox.h"
#include "worker/pending.h"
#include "worker/protocol/call_checker.h"
#include "worker/protocol/worker_member.h"
#include "worker/settings.h"
#include "worker/trace_file.h"

namespace banyan::worker {

class Client {
 public:
  static absl::StatusOr<std::unique_ptr<Client>> Join(const Settings& settings);
  ~Client();

  Rank rank() const { return rank_; }
  uint32_t workers() const { return workers_; }
  uint64_t round() const { return round_; }
  uint64_t version() const { return version_; }
  RoundAttendance attendance() const;

  // A Local has what only this worker knows of a tensor.
  struct Local {
    std::optional<int> gpu;
    std::optional<CallerBuffer> place;  // The tensor's value goes here, initial or not.
    bool merged = false;
  };
  absl::Status Declare(const model::Model& model, std::span<const Local> locals);
  PendingPtr Add(CallKind kind, std::string_view tensor, const CallerBuffer& buffer, Rank root = 0);
  PendingPtr Broadcast(std::string_view tensor, const CallerBuffer& buffer, int root);
  // Fails a call that cannot be added, and so its round's handle too.
  PendingPtr RefuseCall(const absl::Status& status);
  PendingPtr PushRows(std::string_view table, std::span<const uint64_t> keys,
                      const CallerBuffer& gradients);
  PendingPtr LookUp(std::string_view table, std::span<const uint64_t> keys,
                    const CallerBuffer& rows);
  // First waits for the rounds that this worker has ended, as a lookup does.
  PendingPtr Access(std::string_view name, StateCall call);
  absl::Status SetSamples(double samples);
  absl::Status SetLearningRate(size_t group, double rate);
  absl::Status SetOptimizer(size_t group, const kernels::OptimizerSettings& settings);
  absl::Status SetIntent(net::RoundIntent intent);
  absl::Status MakeRoundExact();
  // Has the current round go along with the others' terms, for a worker that has joined in
  // mid-step.
  absl::Status Follow();
  PendingPtr EndRound();
  PendingPtr Barrier();
  PendingPtr Checkpoint();
  absl::Status Close();
  // Ends the worker at once, as its death would.
  void Abort();

  // An origin says where the values of the last Declare came from.
  enum class Origin : uint8_t {
    kRank,      // The job is new.
    kShards,    // The shards had state, and no worker was under way.
    kUnderWay,  // The values came from the shards, and other workers were under way.
  };
  Origin origin() const { return origin_; }
  bool keeps_checkpoints() const { return keeps_checkpoints_; }
  // Returns whether other workers have begun a round that this worker has not.
  bool IsAwaited();

 private:
  Client(std::unique_ptr<net::MemberRuntime> runtime, const proto::Registration& registration,
         std::unique_ptr<TraceFile> trace);

  PendingPtr NewPending() const { return std::make_shared<Pending>(watch_); }
  absl::Status DeclareOnce(const model::Model& model, std::span<const Local> locals);
  absl::Status OutOfTurn() const;
  // Posts a change that must come before the round's first upload. `what` names it in a refusal.
  absl::Status Prepare(std::string_view what, absl::AnyInvocable<void(WorkerMember&)> change);
  absl::Status Post(size_t group, const absl::StatusOr<kernels::OptimizerSettings>& admitted);
  // Waits until a lookup or an access may start.
  absl::Status AwaitRoomForRequest(std::unique_lock<std::mutex>& lock);
  PendingPtr Enqueue(void (WorkerMember::*call)(Completion));
  // Runs on the member's thread, when a declaration or a round has succeeded.
  void NoteProgress();
  // Notes a refusal for the round's handle too, since the call's own may well be dropped.
  PendingPtr Refuse(const absl::Status& status);
  // Waits until at most `most` of the queue's requests are unfinished.
  static absl::Status Drain(std::deque<PendingPtr>& queue, size_t most,
                            std::unique_lock<std::mutex>& lock);

  const Rank rank_;
  const uint32_t workers_;
  const std::unique_ptr<net::MemberRuntime> runtime_;
  const std::shared_ptr<Mailbox> mailbox_;
  const std::shared_ptr<const Pending::Watch> watch_;
  const PendingPtr joined_;
  const PendingPtr ended_;
  const net::JobOptions options_;
  std::atomic<uint64_t> round_ = 0;
  std::atomic<uint64_t> version_ = 0;
  std::atomic<Origin> origin_ = Origin::kRank;
  std::atomic<bool> keeps_checkpoints_ = false;
  mutable std::mutex attendance_mutex_;
  RoundAttendance attendance_;
  WorkerMember member_;
  std::thread thread_;

  std::mutex mutex_;

  bool closed_ = false;
  std::optional<CallChecker> checker_;  // This is set once the declaration has completed.
  absl::Status refused_in_round_;
  std::deque<PendingPtr> unfinished_;
  // A lookup sees exactly the rounds that were ended before it, so each waits for the other.
  std::deque<PendingPtr> rounds_;
  std::deque<PendingPtr> lookups_;
};

}  // namespace banyan::worker
