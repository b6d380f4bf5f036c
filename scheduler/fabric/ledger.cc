#include "scheduler/fabric/ledger.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"

namespace banyan::scheduler {
namespace {

// Both tolerances for rounding are fractions of a capacity.
constexpr double kCrumb = 1e-9;
constexpr double kSliver = 1e-6;

}  // namespace

Ledger::Ledger(std::vector<Rate> capacities, absl::Time now)
    : capacities_(std::move(capacities)),
      booked_(capacities_.size()),
      available_(capacities_),
      holders_(capacities_.size()),
      tabs_(capacities_.size()),
      now_(now) {}

double Ledger::ReservedBits(planning::ResourceId resource) const {
  const Tab& tab = tabs_[resource];
  return tab.bits + booked_[resource].bits_per_second() * absl::ToDoubleSeconds(now_ - tab.until);
}

void Ledger::Adjust(const planning::Usage& usage, Rate change, int holders) {
  for (const auto [resource, copies] : usage) {
    tabs_[resource] = {ReservedBits(resource), now_};
    holders_[resource] += holders;
    booked_[resource] = holders_[resource] == 0 ? Rate() : booked_[resource] + change * copies;
    const Rate left = capacities_[resource] - booked_[resource];
    available_[resource] = left > capacities_[resource] * kSliver ? left : Rate();
  }
}

bool Ledger::Book(JobId job, Booking booking) {
  CHECK(!bookings_.contains(job));
  for (const auto [resource, copies] : *booking.usage) {
    if (booked_[resource] + booking.rate * copies > capacities_[resource] * (1 + kCrumb)) {
      return false;
    }
  }
  Adjust(*booking.usage, booking.rate, 1);
  bookings_.emplace(job, std::move(booking));
  return true;
}

void Ledger::Renew(JobId job, absl::Time expiry) {
  if (const auto entry = bookings_.find(job); entry != bookings_.end()) {
    entry->second.expiry = expiry;
  }
}

void Ledger::Reduce(JobId job, Rate rate) {
  const auto entry = bookings_.find(job);
  if (entry == bookings_.end() || rate >= entry->second.rate) return;
  Adjust(*entry->second.usage, rate - entry->second.rate, 0);
  entry->second.rate = rate;
}

void Ledger::Release(JobId job) {
  const auto entry = bookings_.find(job);
  if (entry == bookings_.end()) return;
  Adjust(*entry->second.usage, Rate() - entry->second.rate, -1);
  bookings_.erase(entry);
}

std::vector<JobId> Ledger::Expire(absl::Time now) {
  std::vector<JobId> expired;
  for (const auto& [job, booking] : bookings_) {
    if (booking.expiry <= now) expired.push_back(job);
  }
  for (const JobId job : expired) Release(job);
  return expired;
}

absl::Time Ledger::NextExpiry() const {
  absl::Time next = absl::InfiniteFuture();
  for (const auto& [job, booking] : bookings_) next = std::min(next, booking.expiry);
  return next;
}

const Booking* Ledger::Find(JobId job) const {
  const auto entry = bookings_.find(job);
  return entry == bookings_.end() ? nullptr : &entry->second;
}

}  // namespace banyan::scheduler
