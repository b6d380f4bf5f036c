// What stands behind a banyan::Worker: checks the caller's requests, and passes them to a
// WorkerMember that runs on a thread of its own. Any thread may call it.
#pragma once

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
#include "worker/protocol/call_checker.h"
#include "worker/protocol/worker_member.h"
#include "worker/settings.h"

namespace banyan {

class Client {
 public:
  static absl::StatusOr<std::unique_ptr<Client>> Join(const Settings& settings);
  ~Client();

  Rank rank() const { return rank_; }
  uint32_t workers() const { return workers_; }

  // What only this worker knows of a tensor.
  struct Local {
    std::optional<int> gpu;
    CallerBuffer initial;  // Counts where the tensor has an initial value.
  };
  absl::Status Declare(Model model, std::span<const Local> locals);
  PendingPtr Add(CallKind kind, std::string_view tensor, const CallerBuffer& buffer);
  PendingPtr Broadcast(std::string_view tensor, const CallerBuffer& buffer, int root);
  absl::Status SetLearningRate(size_t group, double rate);
  absl::Status MakeRoundExact();
  PendingPtr EndRound();
  PendingPtr Barrier();
  absl::Status Close();

 private:
  Client(std::unique_ptr<MemberRuntime> runtime, const proto::Registration& registration);

  PendingPtr NewPending() const { return std::make_shared<Pending>(mailbox_); }
  absl::Status OutOfTurn() const;
  // Notes a refusal for the round's handle too, since the call's own may well be dropped.
  PendingPtr Refuse(const absl::Status& status);
  // Waits until another round or barrier may be queued.
  void MakeRoom(std::unique_lock<std::mutex>& lock);

  const Rank rank_;
  const uint32_t workers_;
  const std::unique_ptr<MemberRuntime> runtime_;
  const std::shared_ptr<Mailbox> mailbox_;
  const PendingPtr joined_;
  const PendingPtr ended_;
  WorkerMember member_;
  std::thread thread_;

  std::mutex mutex_;
  bool declaring_ = false;
  bool closed_ = false;
  std::optional<CallChecker> checker_;  // Set once the declaration has completed.
  absl::Status refused_in_round_;
  std::deque<PendingPtr> unfinished_;
};

}  // namespace banyan
