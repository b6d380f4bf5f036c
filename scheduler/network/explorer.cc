#include "scheduler/network/explorer.h"

#include <algorithm>
#include <utility>

#include <array>
#include "absl/strings/str_cat.h"
#include "base/collect.h"
#include "base/text.h"
#include "planning/topology/hostlist.h"

namespace banyan::scheduler {
namespace {

// With two hosts there is only one way to go.
constexpr size_t kMinHostsOfJob = 3;
constexpr size_t kMaxWishes = 64;
constexpr size_t kMaxHostsKept = 16'384;  // Beyond this, hosts with no member are forgotten.
constexpr size_t kMaxKept =
    256;  // So many reviews are kept, and so many runs to check a file against.

// A job that waits cannot wait long for others' rounds to pause.
constexpr absl::Duration kFirstPatience = absl::Milliseconds(200);
constexpr absl::Duration kLaterPatience = absl::Seconds(30);
// Bursts rest this long after they have held rounds back for as long as they may.
constexpr absl::Duration kRest = absl::Seconds(5);
// Other people's traffic may have spoilt a measurement, and jobs would stay paced to it. So hosts
// are measured again, ever more rarely.
constexpr absl::Duration kFirstReview = absl::Minutes(1);
constexpr absl::Duration kFirstReviewOfUneven = absl::Seconds(5);
constexpr absl::Duration kMaxReview = absl::Hours(1);
constexpr int kReviewGrowth = 8;

// The result is the same for the members of a host that take data by the same cards.
std::string AddressesOf(const Peer& peer) {
  const proto::DataAddress& address = peer.registration.address();
  if (address.host_only()) return "the scheduler's machine";
  std::string text = address.host();
  for (const WiredCard& each : peer.cards) absl::StrAppend(&text, " ", each.card.ip());
  return text;
}

Rate CardSpeedOf(const Peer& peer) {
  double bps = 0;
  for (const proto::DataAddress::Card& card : peer.registration.address().tcp_cards())
    bps += std::clamp(card.speed_bps(), 0.0, 1e13);
  return Rate::BitsPerSecond(bps > 0 ? bps : 0);
}

// Links of one tier are mostly alike, so one that seems slower may just have been in use.
bool IsUneven(const planning::FoundRates& found) {
  return std::ranges::any_of(std::array{&found.hosts, &found.racks, &found.pods}, [](auto* tier) {
    const Rate best = std::ranges::max(*tier, {}, &planning::FoundRate::rate).rate;
    return std::ranges::any_of(
        *tier, [&](const planning::FoundRate& each) { return each.measured && each.rate < best; });
  });
}

bool FitsHostlist(const std::string& name) {
  return name.find_first_of("[],") == std::string::npos && planning::ExpandHostlist(name).ok();
}

}  // namespace

bool Explorer::CanProbe(std::span<const PeerPtr> members) const {
  if (!setup_.enabled) return false;
  std::map<std::string, std::string_view> nodes_by_address;
  for (const PeerPtr& member : members) {
    // A server has its cards open whatever its job asks for.
    const bool rdma =
        member->role() != proto::ROLE_SHARD && !member->registration.address().cards().empty();
    const PeerPtr prober = setup_.probers.At(member->node());
    if (rdma || prober == nullptr || AddressesOf(*prober) != AddressesOf(*member)) return false;
    const auto [known, added] = nodes_by_address.try_emplace(AddressesOf(*member), member->node());
    if (known->second != member->node() || (added && !FitsHostlist(member->node()))) return false;
  }
  return true;
}

bool Explorer::Explore(std::span<const PeerPtr> members, absl::Time now) {
  if (!CanProbe(members)) return false;
  Hosts hosts;
  for (const PeerPtr& member : members) hosts.insert(member->node());
  ForgetMoved(hosts);
  return hosts.size() >= kMinHostsOfJob && Want(hosts, now) && !setup_.fabric.has_file();
}

void Explorer::ExploreAll(std::function<void()> then, absl::Time now) {
  const planning::Topology* const file =
      setup_.fabric.has_file() ? setup_.fabric.topology() : nullptr;
  std::vector<PeerPtr> members;
  Hosts hosts;
  for (const auto& [node, peers] : setup_.members) {
    if (file != nullptr && !file->ResolveHost(node).ok()) continue;
    members.push_back(setup_.probers.At(node));
    hosts.insert(node);
  }
  if (hosts.size() > 1 && CanProbe(members)) {
    ForgetMoved(hosts);
    Want(hosts, now);
  }
  askers_.push_back(std::move(then));
}

bool Explorer::IsKnown(const Hosts& hosts) const {
  return map_.RegionOf(std::vector(hosts.begin(), hosts.end())) != nullptr;
}

// A name may come back on another machine, as a pod's does.
void Explorer::ForgetMoved(const Hosts& hosts) {
  bool any = false;
  for (const std::string& host : hosts) {
    const auto known = addresses_.find(host);
    if (known == addresses_.end() || known->second == AddressesOf(*setup_.probers.At(host)))
      continue;
    addresses_.erase(known);
    map_.Forget(host);
    any = true;
  }
  if (any && !setup_.fabric.has_file()) setup_.fabric.Learn(map_.ToTopology());
}

// Pods come and go under ever new names.
void Explorer::ForgetAbsent() {
  if (addresses_.size() <= kMaxHostsKept) return;
  std::erase_if(addresses_, [&](const auto& known) {
    if (setup_.members.contains(known.first)) return false;
    map_.Forget(known.first);
    return true;
  });
}

bool Explorer::Want(const Hosts& hosts, absl::Time now) {
  if (IsKnown(hosts)) return false;
  const auto covers = [&](const Wish& wish) {
    return !wish.again && std::ranges::includes(wish.hosts, hosts);
  };
  if ((run_ && covers(run_->wish)) || std::ranges::any_of(wishes_, covers)) return true;
  if (wishes_.size() >= kMaxWishes) return false;
  if (run_ && run_->wish.again && !setup_.probers.busy()) run_.reset();
  wishes_.push_back({hosts, now + kFirstPatience});
  return true;
}

absl::Time Explorer::Poll(absl::Time now) {
  if (!run_ && wishes_.empty()) ReviewRates(now);
  while (!setup_.probers.busy() && (run_ || !wishes_.empty())) {
    if (!run_) {
      Begin(std::move(wishes_.front()));
      wishes_.pop_front();
    } else if (const absl::Time later = Step(now); later > now) {
      return later;
    }
  }
  if (run_ || !wishes_.empty()) return absl::InfiniteFuture();
  holding_since_.reset();
  for (const std::function<void()>& asker : std::exchange(askers_, {})) asker();
  return absl::InfiniteFuture();
}

// A job whose hosts came to lie in two regions would lose what is known of them. So a region that
// shares a host is probed again with the new ones.
void Explorer::Begin(Wish wish) {
  if (!wish.again && IsKnown(wish.hosts)) return;
  const bool learns = !setup_.fabric.has_file();
  const auto is_gone = [&](const std::string& host) {
    const PeerPtr member = setup_.probers.At(host);
    const auto known = addresses_.find(host);
    return member == nullptr ||
           (known != addresses_.end() && known->second != AddressesOf(*member));
  };
  if (learns) wish.hosts = map_.WithTheirRegions(std::move(wish.hosts));
  std::erase_if(wish.hosts, is_gone);
  if (wish.hosts.size() < 2) return;
  std::vector<std::string> hosts(wish.hosts.begin(), wish.hosts.end());
  std::ranges::sort(hosts, planning::InHostlistOrder);
  std::vector<Rate> cards = Collect(
      hosts, [&](const std::string& host) { return CardSpeedOf(*setup_.probers.At(host)); });
  run_ = std::make_unique<Run>(std::move(wish), std::move(hosts),
                               planning::Discovery(std::move(cards), learns, setup_.seed + runs_));
  runs_ += 3;
  for (const std::string& host : run_->hosts) {
    for (const PeerPtr& member : setup_.members.at(host)) {
      if (const uint64_t timeout_ms = member->registration.timeout_ms(); timeout_ms > 0)
        run_->longest_hold = std::min(run_->longest_hold, absl::Milliseconds(timeout_ms) / 4);
    }
  }
}

absl::Time Explorer::Step(absl::Time now) {
  Run& run = *run_;
  if (!run.step) run.step = run.discovery.Next();
  if (!run.step) {
    Finish(now);
    return now;
  }
  const bool bursts = run.step->kind == planning::ProbeStep::Kind::kBurst;
  const std::set<JobId> jobs = setup_.fabric.JobsOn(run.wish.hosts);
  const bool idle = !setup_.fabric.AnyIsGranted(jobs);
  if (bursts && now - holding_since_.value_or(now) > run.longest_hold) {
    holding_since_.reset();
    rests_until_ = now + kRest;
    run.wish.patient_until = rests_until_ + kLaterPatience;
  }
  if (bursts && now < rests_until_) return rests_until_;
  if (bursts && !idle) {
    holding_since_.reset();
    if (now < run.wish.patient_until) return run.wish.patient_until;
    if (run.wish.again) {
      run_.reset();
      return now;
    }
    run.disturbed = true;
  }
  if (bursts && idle && !holding_since_) holding_since_ = now;
  setup_.probers.Start(
      *run.step, run.hosts, bursts && idle ? jobs : std::set<JobId>(),
      [&run](const std::vector<planning::ProbeOutcome>& outcomes, absl::Time /*now*/) {
        run.discovery.Take(*run.step, outcomes);
        run.step.reset();
      },
      now);
  return now;
}

void Explorer::Finish(absl::Time now) {
  const std::unique_ptr<Run> run = std::move(run_);
  // The probes of a host that has gone have failed through no fault of the network.
  Hosts present = run->wish.hosts;
  if (std::erase_if(present, [&](const auto& host) { return !setup_.members.contains(host); }) >
      0) {
    if (!run->wish.again && present.size() >= kMinHostsOfJob) Want(present, now);
    return;
  }
  planning::NetworkMap::Region region{run->hosts, run->discovery.Result()};
  if (region.findings.ok() && run->disturbed) region.findings->exact = false;
  if (run->wish.again && !map_.IsImprovedBy(region)) return;
  for (const std::string& host : run->hosts)
    addresses_[host] = AddressesOf(*setup_.probers.At(host));
  map_.Add(region);
  ForgetAbsent();
  if (setup_.fabric.has_file()) {
    for (const std::string& sentence : planning::Disagreements(*setup_.fabric.topology(), region))
      setup_.log("warning: " + sentence);
    if (counted_.size() == kMaxKept) counted_.erase(counted_.begin());
    counted_.push_back(std::move(region));
    return;
  }
  setup_.fabric.Learn(map_.ToTopology());
  const std::string hosts = Quoted(planning::CompressHostlist(run->hosts));
  setup_.log(region.findings.ok()
                 ? absl::StrCat("probed ", hosts, ", and found ",
                                Counted(region.findings->shape.pod_of.size(), "rack"))
                 : absl::StrCat("warning: jobs on ", hosts,
                                " are planned as if on one switch, since ",
                                region.findings.status().message()));
  if (run->wish.again) return;
  std::erase_if(reviews_, [&](const Review& old) {
    return std::ranges::any_of(old.hosts, [&](const auto& host) { return present.contains(host); });
  });
  if (reviews_.size() == kMaxKept) reviews_.erase(reviews_.begin());
  const absl::Duration period = region.findings.ok() && IsUneven(region.findings->rates)
                                    ? kFirstReviewOfUneven
                                    : kFirstReview;
  reviews_.push_back({run->wish.hosts, now + period, period});
}

// Reviews need no timer, since the scheduler's own pings make Poll run often enough.
void Explorer::ReviewRates(absl::Time now) {
  const auto review =
      std::ranges::find_if(reviews_, [&](const Review& each) { return each.due <= now; });
  if (review == reviews_.end()) return;
  review->period = std::min(kReviewGrowth * review->period, kMaxReview);
  review->due = now + review->period;
  Hosts present = review->hosts;
  std::erase_if(present, [&](const std::string& host) { return !setup_.members.contains(host); });
  if (present.size() >= kMinHostsOfJob && IsKnown(present))
    wishes_.push_back({std::move(present), now + kLaterPatience, true});
}

std::vector<std::string> Explorer::Notes() const {
  if (!setup_.fabric.has_file()) return map_.Notes();
  std::vector<std::string> notes;
  for (const planning::NetworkMap::Region& region : counted_) {
    for (std::string& sentence : planning::Disagreements(*setup_.fabric.topology(), region)) {
      if (std::ranges::count(notes, sentence) == 0) notes.push_back(std::move(sentence));
    }
  }
  return notes;
}

}  // namespace banyan::scheduler
