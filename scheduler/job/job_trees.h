// JobTrees gets a job's plans and grants from the fabric, and signs and sends them to its shards.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/wire/tree_part.h"
#include "scheduler/job/job_record.h"
#include "scheduler/transfer_plan.h"

namespace banyan::scheduler {

class JobTrees {
 public:
  explicit JobTrees(JobRecord& job) : job_(job) {}

  // Has the job's hosts probed, unless they are known. A job's first plan should wait for that
  // until the returned time, and then ask again.
  absl::Time AwaitProbes(absl::Time now);
  // Plans anew for these ranks and the holders of these assignments, and returns the shares.
  absl::StatusOr<std::vector<double>> Plan(const net::IndexSet& ranks,
                                           const std::vector<proto::ShardAssignment>& shards,
                                           const std::vector<double>& shares);
  // Returns as many stripes as any of the job's processes has engines, for a large enough model.
  uint32_t ChooseStripes() const;
  // Sends the plan out, under the membership's epoch.
  absl::Status Launch();
  // Gives up the trees, and all that they have booked.
  void Drop();
  // Returns the opening of a stream from the shard that its key names.
  absl::StatusOr<std::string> SignStream(const net::TreeKey& stream, const Peer& receiver) const;

  void OnLeadMessage(const proto::ClientMessage& message, absl::Time now);
  absl::Status OnAdmission(const Admission& admission);
  // Passes a grant on to the lead shard. With `hold`, one that would start a round waits.
  // `stands_until` is as in the Grant.
  absl::Status Advance(bool hold, uint64_t stands_until);

  // No round is under way, nor can one start without a grant.
  bool between_rounds() const { return grant_ != GrantState::kHeld && !repairing(); }
  bool repairing() const {
    return job_.membership.repair() && job_.rounds <= job_.membership.round();
  }
  // A worker has asked for one of its caller's rounds, and it has not been granted.
  bool round_wanted() const {
    return grant_ == GrantState::kAsked && !request_.early() && !request_.catch_up();
  }
  // A round may be under way that cannot do without some of its workers.
  bool binding() const { return grant_ == GrantState::kHeld && request_.binding(); }
  const std::string& waiting_reason() const { return waiting_reason_; }
  TransferPlan& plan() { return plan_; }
  const TransferPlan& plan() const { return plan_; }
  void Describe(proto::Status::Job& out) const;

 private:
  // Ask leads to kAsked, or to kHeld where the lead widens the grant that it has. Tell leads to
  // kHeld, and comes again whenever the share changes. GiveUp leads back to kNone.
  enum class GrantState { kNone, kAsked, kHeld };

  void Ask(const proto::Reserve& request, absl::Time now);
  void Tell(proto::SchedulerMessage grant);
  void GiveUp();
  // Returns the longest round trip that the job's processes have measured.
  absl::Duration LongestRoundTrip();
  bool FitsProbes() const;
  absl::Status Publish();

  JobRecord& job_;
  TransferPlan plan_{job_.cluster, {job_.id, net::Purpose::kRound}};
  ProbeWait probe_wait_;
  std::optional<JobShape> unlaunched_;  // The fabric has planned for this, but no plan is sent yet.
  uint64_t published_ = 0;     // The fabric has this epoch for the plan that the shards have.
  absl::Duration round_trip_;  // The windows of that plan cover this round trip.
  absl::Duration longest_round_trip_ = net::kUsualRoundTrip;
  uint64_t far_hops_ = 0;  // Cluster::far_hops had this value at the last LongestRoundTrip.
  std::vector<proto::Status::Tree> trees_;
  GrantState grant_ = GrantState::kNone;
  proto::Reserve request_;       // The lead's last request means nothing under GrantState::kNone.
  std::optional<double> share_;  // The lead has yet to be told of this share.
  std::string waiting_reason_;
};

}  // namespace banyan::scheduler
