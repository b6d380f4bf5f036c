// A World is one rank of a world, as its groups' callers see it. The member runs on a thread of its
// own, for as long as any group holds the World. Any thread may call it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "collective/rank_member.h"
#include "worker/pending.h"
#include "worker/settings.h"

namespace banyan::worker {

class World {
 public:
  static absl::StatusOr<std::shared_ptr<World>> Join(const Settings& settings);
  ~World();

  Rank rank() const { return rank_; }
  uint32_t size() const { return options_.workers(); }
  // A group has these two, unless it is given its own.
  const net::JobOptions& options() const { return options_; }
  absl::Duration timeout() const { return timeout_; }

  // Forwards to MemberRuntime::SettleNear.
  void SettleNear(const std::string& gpu) { runtime_->SettleNear(gpu); }

  // Returns the id for the next group of these ranks.
  JobId NextGroup(const std::vector<Rank>& ranks);

  // Requests run in order on the member's thread, or on the caller's once that has ended.
  using Request = absl::AnyInvocable<void(collective::RankMember&)>;
  void Post(Request request);
  // Runs on the member's thread. The waiter wakes only after the turn's frames have been written:
  // it might take the processor, or end the process, while other ranks still wait for those.
  void Complete(PendingPtr pending, absl::Status status);

 private:
  World(std::unique_ptr<net::MemberRuntime> runtime, const proto::Registration& registration);

  void Run(const std::stop_token& stop);
  void RunRequests();
  void WakeWaiters();
  // Does what the member's turns would, once there are no more turns.
  void WindUp();

  const Rank rank_;
  const uint64_t id_;
  const net::JobOptions options_;
  const absl::Duration timeout_;
  const std::unique_ptr<net::MemberRuntime> runtime_;
  const PendingPtr joined_ = std::make_shared<Pending>();

  std::mutex mutex_;
  std::map<std::vector<Rank>, uint64_t> groups_made_;
  std::vector<Request> requests_;
  bool stopped_ = false;

  std::vector<std::pair<PendingPtr, absl::Status>> completed_;  // Only the member's thread uses it.
  collective::RankMember member_;
  std::jthread thread_;
};

}  // namespace banyan::worker
