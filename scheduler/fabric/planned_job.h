// A PlannedJob holds one job's plan. Planning is lazy: a change to the network or to the set of
// jobs only marks the plan, and the job's next request pays for a new one. Fabric owns each.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "scheduler/fabric/arbiter.h"
#include "scheduler/fabric/job_layout.h"
#include "scheduler/fabric/job_plan.h"

namespace banyan::scheduler {

struct Surroundings {
  const planning::Network* network = nullptr;  // Null means that the job's hosts are unknown.
  bool booked = false;                         // The network's rates are real ones.
  bool learned = false;
  bool derated = false;  // Some of the network's links are derated.
  // `others` returns the load of the other jobs' plans, by resource. It is called only when there
  // is planning to do.
  std::function<std::vector<Rate>()> others;
};

// A OneWayGain says how many times faster a plan may run in one direction than in both, and still
// take no larger a part of any link than it took of its busiest.
struct OneWayGain {
  double down = 1;
  double up = 1;
};

class PlannedJob {
 public:
  static absl::StatusOr<PlannedJob> Create(JobShape shape, uint64_t seed,
                                           const Surroundings& surroundings);

  const JobShape& shape() const { return shape_; }
  const JobPlan& plan() const { return plan_; }
  Rate rate() const { return layout_.rate; }

  void NetworkChanged() { stale_ = true; }
  void NeighboursChanged() { new_neighbours_ = true; }
  // Links have been derated or restored, or their rates have been learned.
  void RatesChanged() { new_rates_ = true; }
  bool stale() const { return stale_ || new_rates_; }
  // Returns a round's present time, while other shares would make rounds clearly faster.
  std::optional<absl::Duration> round_with_poor_shares() const { return round_with_poor_shares_; }
  void Renumber(const std::function<planning::Usage(const planning::Usage&)>& translate);

  // Counts a round of either kind, which decides what the trees should suit.
  void NoteRound(bool averages);
  // Brings the plan up to date, between rounds. On an error the old plan stays, and must not be
  // used.
  absl::Status Refresh(const Surroundings& surroundings);

  // Returns what a round under the present plan asks of the ledger.
  Claim ClaimFor(bool upward, const planning::Network* network) const;
  OneWayGain GainOfOneWay(const planning::Network* network) const;
  bool UsesAny(const planning::Usage& links) const;
  void AddPlannedLoad(std::span<Rate> load) const;

 private:
  PlannedJob(JobShape shape, uint64_t seed) : shape_(std::move(shape)), seed_(seed) {}

  absl::StatusOr<JobLayout> Plan(const Surroundings& surroundings, bool upward) const {
    return Plan(surroundings, upward, plan_.shares);
  }
  absl::StatusOr<JobLayout> Plan(const Surroundings& surroundings, bool upward,
                                 std::vector<double> shares) const;
  void Adopt(JobLayout layout, bool upward, const Surroundings& surroundings);
  void Reconsider(const Surroundings& surroundings);
  void FollowRates(const Surroundings& surroundings);

  JobShape shape_;
  uint64_t seed_;
  JobPlan plan_;
  JobLayout layout_;  // The layout's trees have moved to `plan_`.
  bool suits_upward_ = true;
  bool stale_ = false;
  bool new_neighbours_ = false;
  bool new_rates_ = false;
  bool detour_ = false;  // The trees were planned while some link was derated.
  std::optional<absl::Duration> round_with_poor_shares_;

  // Trees for a two-way round can be poor for a pull. A job changes to trees for pulling after
  // `patience_` pulls in a row, and grows more patient each time that it has to change back.
  uint64_t pulls_ = 0;
  uint64_t patience_ = 1;
  bool pulling_tried_ = false;
};

}  // namespace banyan::scheduler
