// The Ledger records each job's leased bookings on each resource. It has no policy, and two
// invariants: no resource is booked beyond its capacity, and one that nobody holds reads exactly 0.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "base/ids.h"
#include "planning/planner/usage.h"

namespace banyan::scheduler {

struct Booking {
  std::shared_ptr<const planning::Usage> usage;
  Rate rate;
  absl::Time expiry = absl::InfiniteFuture();
};

class Ledger {
 public:
  // All the vectors here are indexed by resource.
  explicit Ledger(std::vector<Rate> capacities, absl::Time now = absl::UnixEpoch());

  // Books all of `booking` or nothing, and says which. The job must hold no booking.
  [[nodiscard]] bool Book(JobId job, Booking booking);
  // The next three methods ignore a job that holds no booking. Reduce never raises a rate.
  void Renew(JobId job, absl::Time expiry);
  void Reduce(JobId job, Rate rate);
  void Release(JobId job);

  // Releases the bookings whose leases have run out, and returns their jobs.
  std::vector<JobId> Expire(absl::Time now);
  absl::Time NextExpiry() const;

  // Returns the job's booking, or null. It is valid until the next call that is not const.
  const Booking* Find(JobId job) const;
  const std::vector<Rate>& capacities() const { return capacities_; }
  const std::vector<Rate>& booked() const { return booked_; }
  // A sliver that rounding left over counts as nothing.
  const std::vector<Rate>& available() const { return available_; }

  // Sets the time of the changes that follow, for ReservedBits alone.
  void SetTime(absl::Time now) { now_ = now; }
  absl::Time now() const { return now_; }
  // Returns what has been booked, summed over time.
  double ReservedBits(planning::ResourceId resource) const;

 private:
  struct Tab {
    double bits = 0;
    absl::Time until;
  };

  void Adjust(const planning::Usage& usage, Rate change, int holders);

  std::vector<Rate> capacities_;
  std::vector<Rate> booked_;
  std::vector<Rate> available_;
  std::vector<int> holders_;
  std::map<JobId, Booking> bookings_;
  std::vector<Tab> tabs_;
  absl::Time now_;
};

}  // namespace banyan::scheduler
