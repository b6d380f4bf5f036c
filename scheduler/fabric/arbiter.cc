#include "scheduler/fabric/arbiter.h"

#include <algorithm>

#include "absl/log/check.h"
#include "scheduler/fabric/fair_share.h"

namespace banyan::scheduler {
namespace {

// Every job's floor is at least this part of what it could use, so that minimums starve nobody.
constexpr double kTrickle = 0.01;
// A grant lasts the whole round, so a job waits rather than take less than this part of its share.
constexpr double kWorthTaking = 0.5;
// A pause shorter than this is the latency of the control plane, and not computing.
constexpr absl::Duration kShortPause = absl::Milliseconds(10);
// A round is overdue after twice the time that its bytes need, and this much more.
constexpr absl::Duration kGrace = absl::Seconds(1);
// Raising a grant in mid-round costs a flood of new terms.
constexpr double kWorthRaising = 1.5;

Rate Floor(const Claim& claim) {
  return std::min(std::max(claim.minimum, claim.ceiling * kTrickle), claim.ceiling);
}

bool Uses(const planning::Usage& usage, planning::ResourceId resource) {
  return std::ranges::binary_search(usage, resource, {}, &planning::Use::resource);
}

// Returns the factor, at most 1, by which all of `load` must shrink to fit wherever `usage` goes.
double ShrinkToFit(const planning::Usage& usage, const std::vector<Rate>& load,
                   const std::vector<Rate>& capacity) {
  double factor = 1;
  for (const planning::Use& use : usage) {
    if (load[use.resource] > capacity[use.resource] * (1 + kRounding)) {
      factor = std::min(factor, capacity[use.resource] / load[use.resource]);
    }
  }
  return factor;
}

}  // namespace

void Arbiter::Request(JobId job, Claim claim, absl::Time now) {
  Tenant& tenant = tenants_[job];
  if (tenant.state == State::kHolding) Release(job, now);
  if (tenant.state == State::kAway) {
    tenant.last_pause = std::max(now - tenant.since, absl::ZeroDuration());
    tenant.ticket = next_ticket_++;
  }
  tenant.state = State::kWaiting;
  tenant.may_rise = true;
  tenant.claim = std::move(claim);
  changed_ = true;
}

void Arbiter::Widen(JobId job, Claim claim, absl::Time now) {
  Tenant& tenant = tenants_[job];
  const absl::Time started = tenant.state == State::kHolding ? tenant.since : now;
  ledger_.Release(job);
  tenant.claim = std::move(claim);
  tenant.state = State::kHolding;
  const planning::Usage& usage = *tenant.claim.usage;
  const Shares entitled = Entitlements(now, job);
  const Rate share = entitled.at(job);
  const Rate least = std::min(share, std::max(share * kWorthTaking, tenant.claim.minimum));
  if (planning::HeadroomFor(usage, ledger_.available()).rate < least) {
    ReclaimFor(usage, share, entitled, absl::InfiniteFuture());
  }
  Grant(job, std::min(share, planning::HeadroomFor(usage, ledger_.available()).rate), now);
  tenant.since = started;
  changed_ = true;
}

void Arbiter::Release(JobId job, absl::Time now) {
  const auto entry = tenants_.find(job);
  if (entry == tenants_.end() || entry->second.state == State::kAway) return;
  Tenant& tenant = entry->second;
  tenant.busy_until = absl::InfinitePast();
  if (tenant.state == State::kHolding) {
    // A job that pauses for longer than its rounds take is computing, and leaves its share to
    // others.
    const absl::Duration patience = std::max(std::min(now - tenant.since, lease_), kShortPause);
    if (tenant.last_pause <= patience) tenant.busy_until = now + patience;
  }
  tenant.state = State::kAway;
  tenant.since = now;
  ledger_.Release(job);
  decisions_.erase(job);
  changed_ = true;
}

void Arbiter::Remove(JobId job) {
  ledger_.Release(job);
  decisions_.erase(job);
  changed_ |= tenants_.erase(job) > 0;
}

void Arbiter::Rebase(std::vector<Rate> capacities,
                     const std::function<planning::Usage(const planning::Usage&)>& translate) {
  const Ledger old = std::exchange(ledger_, Ledger(std::move(capacities), ledger_.now()));
  std::vector<Rate> load(ledger_.capacities().size());
  for (auto& [job, tenant] : tenants_) {
    Claim& claim = tenant.claim;
    claim.usage = std::make_shared<const planning::Usage>(translate(*claim.usage));
    claim.ceiling =
        std::min(claim.ceiling, planning::HeadroomFor(*claim.usage, ledger_.capacities()).rate);
    if (const Booking* booking = old.Find(job))
      planning::AddLoad(*claim.usage, booking->rate, load);
    tenant.may_rise = false;
  }
  for (const auto& [job, tenant] : tenants_) {
    const Booking* booking = old.Find(job);
    if (booking == nullptr) continue;
    const Rate rate = booking->rate * ShrinkToFit(*tenant.claim.usage, load, ledger_.capacities());
    CHECK(ledger_.Book(job, {tenant.claim.usage, rate, booking->expiry}));
    if (rate < booking->rate) decisions_[job] = {job, rate};
  }
  changed_ = true;
}

std::vector<JobId> Arbiter::InOrder(State state) const {
  std::vector<JobId> jobs;
  for (const auto& [job, tenant] : tenants_) {
    if (tenant.state == state) jobs.push_back(job);
  }
  std::ranges::sort(jobs, {}, [this](JobId job) { return tenants_.at(job).ticket; });
  return jobs;
}

// Returns the fair share of every holder, and of the other busy jobs whose floors fit, in order.
Arbiter::Shares Arbiter::Entitlements(absl::Time now, std::optional<JobId> widening) const {
  std::vector<JobId> jobs = InOrder(State::kHolding);
  std::vector<JobId> queue = InOrder(State::kWaiting);
  for (const JobId job : InOrder(State::kAway)) {
    if (tenants_.at(job).busy_until > now) queue.push_back(job);
  }
  if (jobs.size() + queue.size() == 1) {
    const JobId only = jobs.empty() ? queue.front() : jobs.front();
    return {{only, tenants_.at(only).claim.ceiling}};
  }

  const std::vector<Rate>& capacity = ledger_.capacities();
  std::vector<Contender> contenders;
  std::vector<Rate> floors(capacity.size());
  for (const JobId job : jobs) {
    const Claim& claim = tenants_.at(job).claim;
    const Booking* booking = ledger_.Find(job);
    const Rate floor = job == widening ? Floor(claim) : std::min(Floor(claim), booking->rate);
    contenders.push_back({claim.usage.get(), floor, claim.ceiling, claim.weight});
    planning::AddLoad(*claim.usage, floor, floors);
  }
  // Only a job that widens can make the holders' floors clash. They then all yield alike.
  std::vector<Rate> room = capacity;
  for (Contender& holder : contenders) {
    holder.floor = holder.floor * ShrinkToFit(*holder.usage, floors, capacity);
    planning::AddLoad(*holder.usage, Rate() - holder.floor, room);
  }
  for (const JobId job : queue) {
    const Claim& claim = tenants_.at(job).claim;
    if (planning::HeadroomFor(*claim.usage, room).rate < Floor(claim) * (1 - kRounding)) continue;
    jobs.push_back(job);
    contenders.push_back({claim.usage.get(), Floor(claim), claim.ceiling, claim.weight});
    planning::AddLoad(*claim.usage, Rate() - Floor(claim), room);
  }
  const std::vector<Rate> rates = FairShares(contenders, capacity);
  Shares shares;
  for (size_t i = 0; i < jobs.size(); ++i) shares[jobs[i]] = rates[i];
  return shares;
}

void Arbiter::Grant(JobId job, Rate rate, absl::Time now) {
  Tenant& tenant = tenants_.at(job);
  CHECK(ledger_.Book(job, {tenant.claim.usage, rate, now + lease_}));
  tenant.state = State::kHolding;
  tenant.since = now;
  tenant.overdue_at = now + 2 * rate.TimeFor(static_cast<double>(tenant.claim.payload_bytes)) +
                      std::min(kGrace, lease_);
  decisions_[job] = {job, rate};
}

// Cuts the overdue grants that are above their fair shares and keep `usage` from running at `rate`.
void Arbiter::ReclaimFor(const planning::Usage& usage, Rate rate, const Shares& entitled,
                         absl::Time overdue_by) {
  for (const auto& [job, share] : entitled) {
    const Booking* booking = ledger_.Find(job);
    if (booking == nullptr || booking->rate <= share * (1 + kRounding)) continue;
    const bool in_the_way = std::ranges::any_of(usage, [&](const planning::Use& use) {
      return ledger_.available()[use.resource] < rate * use.copies &&
             Uses(*booking->usage, use.resource);
    });
    if (!in_the_way || tenants_.at(job).overdue_at > overdue_by) continue;
    ledger_.Reduce(job, share);
    decisions_[job] = {job, share};
  }
}

// Returns the job that holds most of a resource, or else the first that waits for it.
std::optional<JobId> Arbiter::Rival(JobId job, planning::ResourceId resource) const {
  std::optional<JobId> rival;
  Rate most;
  for (const JobId holder : InOrder(State::kHolding)) {
    const Booking& booking = *ledger_.Find(holder);
    const auto use =
        std::ranges::lower_bound(*booking.usage, resource, {}, &planning::Use::resource);
    if (use == booking.usage->end() || use->resource != resource) continue;
    if (booking.rate * use->copies > most) {
      most = booking.rate * use->copies;
      rival = holder;
    }
  }
  if (rival) return rival;
  for (const JobId waiter : InOrder(State::kWaiting)) {
    if (waiter != job && Uses(*tenants_.at(waiter).claim.usage, resource)) return waiter;
  }
  return std::nullopt;
}

// A job may pass one that waits, but only into room that the earlier one will not need once the
// grants older than its own request have ended. So every wait ends with those grants.
void Arbiter::ServeQueue(absl::Time now) {
  const std::vector<JobId> queue = InOrder(State::kWaiting);
  if (queue.empty()) return;
  const Shares entitled = Entitlements(now);
  std::vector<Rate> unpromised;  // The vector is empty until a job has to wait.
  for (const JobId job : queue) {
    const Tenant& tenant = tenants_.at(job);
    const planning::Usage& usage = *tenant.claim.usage;
    const auto entry = entitled.find(job);
    const Rate share = entry == entitled.end() ? Floor(tenant.claim) : entry->second;
    const Rate least = std::max(Floor(tenant.claim), share * kWorthTaking) * (1 - kRounding);
    if (planning::HeadroomFor(usage, ledger_.available()).rate < share * (1 - kRounding)) {
      ReclaimFor(usage, share, entitled, now);
    }
    planning::Headroom room = planning::HeadroomFor(usage, ledger_.available());
    if (!unpromised.empty()) {
      room = std::min(
          room, planning::HeadroomFor(usage, unpromised),
          [](const planning::Headroom& a, const planning::Headroom& b) { return a.rate < b.rate; });
    }
    if (room.rate >= least) {
      Grant(job, std::min(share, room.rate), now);
      if (!unpromised.empty())
        planning::AddLoad(usage, Rate() - std::min(share, room.rate), unpromised);
      continue;
    }
    const planning::ResourceId resource = room.bottleneck.value_or(0);
    decisions_[job] = {job, std::nullopt, resource, Rival(job, resource)};
    if (unpromised.empty()) {
      unpromised = ledger_.capacities();
      for (const auto& [other, holder] : tenants_) {
        if (holder.state != State::kHolding || holder.ticket < tenant.ticket) continue;
        planning::AddLoad(*holder.claim.usage, Rate() - ledger_.Find(other)->rate, unpromised);
      }
    }
    planning::AddLoad(usage, Rate() - share, unpromised);
  }
  if (unpromised.empty()) return;
  for (const auto& [job, tenant] : tenants_) {
    const absl::Time event =
        tenant.state == State::kHolding ? tenant.overdue_at : tenant.busy_until;
    if (event > now) review_at_ = std::min(review_at_, event);
  }
}

void Arbiter::RaiseGrants(absl::Time now) {
  if (!InOrder(State::kWaiting).empty()) return;
  std::optional<Shares> entitled;
  for (const JobId job : InOrder(State::kHolding)) {
    if (!tenants_.at(job).may_rise) continue;
    Booking booking = *ledger_.Find(job);
    const Rate worthwhile = booking.rate * kWorthRaising;
    const Rate room =
        booking.rate + planning::HeadroomFor(*booking.usage, ledger_.available()).rate;
    if (std::min(room, tenants_.at(job).claim.ceiling) < worthwhile) continue;
    if (!entitled) entitled = Entitlements(now);
    if (entitled->at(job) >= worthwhile) {
      ledger_.Release(job);
      booking.rate = std::min(entitled->at(job),
                              planning::HeadroomFor(*booking.usage, ledger_.available()).rate);
      decisions_[job] = {job, booking.rate};
      CHECK(ledger_.Book(job, std::move(booking)));
    }
    // A rival that pauses keeps its share for a while.
    for (const auto& [other, tenant] : tenants_) {
      if (tenant.state == State::kAway && tenant.busy_until > now) {
        review_at_ = std::min(review_at_, tenant.busy_until);
      }
    }
  }
}

std::vector<Decision> Arbiter::Serve(absl::Time now) {
  for (const JobId job : ledger_.Expire(now)) {
    Release(job, now);
    tenants_.at(job).busy_until = absl::InfinitePast();
  }
  if (changed_ || review_at_ <= now) {
    review_at_ = absl::InfiniteFuture();
    ServeQueue(now);
    RaiseGrants(now);
    changed_ = false;
  }
  std::vector<Decision> decisions;
  for (const auto& [job, decision] : std::exchange(decisions_, {})) decisions.push_back(decision);
  return decisions;
}

absl::Time Arbiter::NextDeadline() const {
  return changed_ ? absl::UnixEpoch() : std::min(review_at_, ledger_.NextExpiry());
}

}  // namespace banyan::scheduler
