// The Arbiter decides which requests the ledger books, and at what rates. Fabric owns one.
//
// Jobs hold a grant only during a round, so fairness is reckoned among the jobs that are busy:
// those that hold a grant, wait for one, or have only just released one and usually come straight
// back. Each is entitled to its fair share, and is granted no more. A job that took more while it
// was alone keeps it to the end of its round, unless that round is long overdue. One whose rivals
// have gone gets their share in mid-round.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "base/ids.h"
#include "planning/planner/usage.h"
#include "scheduler/fabric/ledger.h"

namespace banyan::scheduler {

struct Claim {
  std::shared_ptr<const planning::Usage> usage;
  Rate ceiling;  // The job can use at most this rate.
  Rate minimum;  // The minimum must fit in the empty network.
  double weight = 1;
  uint64_t payload_bytes = 0;
};

struct Decision {
  JobId job{};
  // This rate is booked now, as a new grant or one that was cut or raised in mid-round.
  std::optional<Rate> rate;
  // Without a rate, the job waits for this resource, which `rival` holds or has asked for first.
  planning::ResourceId resource = 0;
  std::optional<JobId> rival;
};

class Arbiter {
 public:
  Arbiter(std::vector<Rate> capacities, absl::Duration lease)
      : ledger_(std::move(capacities)), lease_(lease) {}

  // Gives up the job's grant and queues it. A job that already waits keeps its place.
  void Request(JobId job, Claim claim, absl::Time now);
  // Exchanges the job's grant for one that uses more resources. It never waits: where too little is
  // free, other grants are cut to their fair shares.
  void Widen(JobId job, Claim claim, absl::Time now);
  void Renew(JobId job, absl::Time now) { ledger_.Renew(job, now + lease_); }
  void Release(JobId job, absl::Time now);
  void Remove(JobId job);

  // Takes over a changed network. `translate` renumbers a usage. Grants that no longer fit are cut.
  void Rebase(std::vector<Rate> capacities,
              const std::function<planning::Usage(const planning::Usage&)>& translate);

  // Expires leases and serves the queue. It reports a wait again whenever anything has changed.
  std::vector<Decision> Serve(absl::Time now);
  // Returns when Serve next has work, if nothing else is called. That may be in the past.
  absl::Time NextDeadline() const;

  void SetTime(absl::Time now) { ledger_.SetTime(now); }
  const Ledger& ledger() const { return ledger_; }

 private:
  enum class State { kAway, kWaiting, kHolding };

  struct Tenant {
    Claim claim;
    State state = State::kAway;
    uint64_t ticket = 0;  // Tickets order the requests.
    // The job was last granted or released at this time.
    absl::Time since = absl::InfiniteFuture();
    absl::Duration last_pause;  // The job last took this long from a release to the next request.
    absl::Time busy_until = absl::InfinitePast();
    absl::Time overdue_at = absl::InfiniteFuture();
    // A grant may not rise after the network has changed, since its trees may cross a closed link.
    bool may_rise = true;
  };

  using Shares = std::map<JobId, Rate>;

  std::vector<JobId> InOrder(State state) const;
  Shares Entitlements(absl::Time now, std::optional<JobId> widening = std::nullopt) const;
  void Grant(JobId job, Rate rate, absl::Time now);
  void ReclaimFor(const planning::Usage& usage, Rate rate, const Shares& entitled,
                  absl::Time overdue_by);
  std::optional<JobId> Rival(JobId job, planning::ResourceId resource) const;
  void ServeQueue(absl::Time now);
  void RaiseGrants(absl::Time now);

  Ledger ledger_;
  absl::Duration lease_;
  std::map<JobId, Tenant> tenants_;
  uint64_t next_ticket_ = 0;
  std::map<JobId, Decision> decisions_;  // These decisions have not been reported yet.
  bool changed_ = false;                 // Something has changed since the queue was last served.
  absl::Time review_at_ = absl::InfiniteFuture();
};

}  // namespace banyan::scheduler
