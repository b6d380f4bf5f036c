// Jobs that share links, in simulated time, and the ledger under any order of events.
#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <random>
#include <set>

#include "scheduler/fabric/ledger.h"
#include "tests/scheduler/fabric/support.h"

namespace banyan::scheduler {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

struct Tenant {
  double weight = 1;
  double min_gbps = 0;
  double gigabits = 1;  // Each round moves so many.
  absl::Duration pause = absl::Microseconds(300);
  Routing routing = Routing::kPathAware;

  absl::Time next = kStart;  // It next asks or releases then.
  int rounds = 0;
  double least_gbps = 1e9;
  double gbps = 0;  // The mean over the whole run.
};

// Every job has the same hosts, and so the shard's link of 100 Gbit/s as its bottleneck.
std::unique_ptr<Fabric> StartJobs(const std::vector<Tenant>& tenants) {
  std::unique_ptr<Fabric> fabric = StartFabric({});
  for (uint64_t i = 0; i < tenants.size(); ++i) {
    JobShape shape = Shape("ps0", "gpu[0-7]");
    shape.name = std::string(1, static_cast<char>('a' + i));
    shape.weight = tenants[i].weight;
    shape.min_rate = Rate::Gbps(tenants[i].min_gbps);
    shape.routing = tenants[i].routing;
    REQUIRE(fabric->AddJob(JobId{i + 1}, shape).ok());
  }
  return fabric;
}

// Runs rounds for 20 seconds.
std::vector<Tenant> Simulate(std::vector<Tenant> tenants) {
  const std::unique_ptr<Fabric> fabric = StartJobs(tenants);
  for (absl::Time now = kStart; now < kStart + absl::Seconds(20);) {
    for (uint64_t i = 0; i < tenants.size(); ++i) {
      Tenant& tenant = tenants[i];
      if (tenant.next > now) continue;
      if (fabric->Granted(JobId{i + 1})) {
        fabric->Release(JobId{i + 1}, now);
        tenant.gbps = ++tenant.rounds * tenant.gigabits / 20;
        tenant.next = now + tenant.pause;
      } else {
        fabric->Request(JobId{i + 1}, {}, now);
        tenant.next = absl::InfiniteFuture();
      }
    }
    for (const Admission& admission : fabric->Poll(now)) {
      if (!admission.share) continue;
      Tenant& tenant = tenants[static_cast<uint64_t>(admission.job) - 1];
      const double gbps = GrantedGbps(*fabric, admission.job);
      tenant.least_gbps = std::min(tenant.least_gbps, gbps);
      tenant.next = now + absl::Seconds(tenant.gigabits / gbps);
    }
    now = std::min(std::ranges::min(tenants, {}, &Tenant::next).next, fabric->NextDeadline());
  }
  return tenants;
}

TEST_CASE("Links total what was reserved over time, and a hop's bytes over its routes") {
  const std::unique_ptr<Fabric> fabric = StartJobs({{}});
  const planning::Topology& topology = *fabric->topology();
  const auto total = [&](const char* from, const char* to) {
    const planning::NodeId start = *topology.Resolve(from);
    const planning::LinkId link = topology.FindLink(start, *topology.Resolve(to)).value_or(~0U);
    return fabric->Totals().at(2 * link + (topology.links().at(link).a == start ? 0 : 1));
  };
  Ask(*fabric, kA, {.upward = false});
  fabric->Release(kA, kStart + absl::Seconds(2));
  fabric->Poll(kStart + absl::Seconds(60));
  CHECK(total("ps0", "leaf0").reserved_bytes == Approx(2 * 100e9 / 8));
  Ask(*fabric, kA, {.upward = false}, kStart + absl::Seconds(60));
  fabric->Poll(kStart + absl::Seconds(61));
  CHECK(total("ps0", "leaf0").reserved_bytes == Approx(3 * 100e9 / 8));

  fabric->NoteCarried("gpu0", "gpu7", 1000);
  fabric->NoteCarried("gpu0", "gone", 1000);
  CHECK(total("gpu0", "leaf0").carried_bytes == 1000);
  CHECK(total("leaf0", "gpu0").carried_bytes == 0);
  CHECK(total("spine1", "leaf3").carried_bytes == 500);
}

TEST_CASE("A job alone gets everything, also beside one that is computing") {
  CHECK(Simulate({{}})[0].least_gbps == Approx(100));
  CHECK(Simulate({{}, {.pause = absl::Seconds(1)}})[0].gbps > 94);
}

TEST_CASE("Busy jobs get their weighted shares, whatever the size of their rounds") {
  for (const double gigabits : {0.3, 1.0, 7.0}) {
    const std::vector<Tenant> jobs = Simulate({{.weight = 3}, {.weight = 1, .gigabits = gigabits}});
    CHECK(jobs[0].gbps == Approx(75).epsilon(0.05));
    CHECK(jobs[1].gbps == Approx(25).epsilon(0.05));
  }
}

TEST_CASE("Shares are of the bottleneck, so sending eight copies earns no more of it") {
  const std::vector<Tenant> jobs = Simulate({{}, {.routing = Routing::kUnicast}});
  CHECK(jobs[0].gbps == Approx(50).epsilon(0.05));
  CHECK(jobs[1].gbps == Approx(50.0 / 8).epsilon(0.05));
}

TEST_CASE("Every round of a job has its minimum, and the rest is shared") {
  const std::vector<Tenant> jobs = Simulate({{.min_gbps = 70}, {.weight = 2}, {}});
  CHECK(jobs[0].least_gbps == Approx(70));
  CHECK(jobs[1].gbps == Approx(20).epsilon(0.05));
  CHECK(jobs[2].gbps == Approx(10).epsilon(0.05));
}

TEST_CASE("Nobody starves when minimums ask for more than there is") {
  const std::vector<Tenant> jobs =
      Simulate({{.min_gbps = 100}, {.min_gbps = 60}, {.min_gbps = 60}, {.gigabits = 0.1}});
  for (const Tenant& job : jobs) {
    CHECK(job.rounds > 100);
    CHECK(job.least_gbps >= job.min_gbps * 0.999999);
  }
}

TEST_CASE("Minimums that do not fit wait in order, with a reason given once") {
  const std::unique_ptr<Fabric> fabric =
      StartJobs({{.min_gbps = 60}, {.min_gbps = 80}, {.min_gbps = 30}});
  CHECK(Ask(*fabric, kA).share == 1);
  CHECK_THAT(Ask(*fabric, kB).reason, ContainsSubstring("minimum of 80 Gbit/s") &&
                                          ContainsSubstring("the link") &&
                                          ContainsSubstring("job 'a'"));
  CHECK(!Ask(*fabric, kC).share);
  CHECK(fabric->Poll(kStart).empty());
  CHECK(!Ask(*fabric, kA).share);
  CHECK(GrantedGbps(*fabric, kB) >= 80);
  CHECK(!fabric->Granted(kC));
  fabric->RemoveJob(kB);
  CHECK(fabric->Poll(kStart).size() == 2);
  CHECK(GrantedGbps(*fabric, kA) == Approx(60));
  CHECK(GrantedGbps(*fabric, kC) == Approx(40));
}

TEST_CASE("A frozen round loses what it borrowed, and keeps its own share") {
  const std::unique_ptr<Fabric> fabric = StartJobs({{}, {.weight = 3}});
  CHECK(Ask(*fabric, kA).share == 1);
  CHECK(!Ask(*fabric, kB).share);
  absl::Time now = fabric->NextDeadline();
  CHECK(now == kStart + absl::Seconds(1));
  const std::vector<Admission> answers = fabric->Poll(now);
  CHECK(answers.at(0).share.value_or(0) == Approx(0.25));
  CHECK(answers.at(1).share.value_or(0) == Approx(0.75));
  for (int round = 0; round < 20; ++round) {
    now += absl::Seconds(1);
    fabric->Renew(kA, now);
    CHECK(Ask(*fabric, kB, {}, now).share.value_or(0) == Approx(0.75));
  }
  now += kLease;
  CHECK(Ask(*fabric, kB, {}, now).share == 1);
}

TEST_CASE("Opposite pulls do not compete, and widening one never waits") {
  const std::unique_ptr<Fabric> fabric = StartFabric({});
  REQUIRE(fabric->AddJob(kA, Shape("gpu0", "gpu1")).ok());
  REQUIRE(fabric->AddJob(kB, Shape("gpu1", "gpu0")).ok());
  CHECK(Ask(*fabric, kA, {.upward = false}).share == 1);
  CHECK(Ask(*fabric, kB, {.upward = false}).share == 1);
  CHECK(Ask(*fabric, kA, {.widen = true}).share.value_or(0) == Approx(0.5));
  CHECK(GrantedGbps(*fabric, kB) == Approx(50));
}

TEST_CASE("The ledger books all or nothing") {
  Ledger ledger({Rate::Gbps(10), Rate::Gbps(10)});
  const auto both = std::make_shared<planning::Usage>(planning::Usage{{0, 1}, {1, 2}});
  CHECK(ledger.Book(kA, {both, Rate::Gbps(3), kStart}));
  CHECK(!ledger.Book(kB, {both, Rate::Gbps(3)}));
  CHECK(ledger.booked() == std::vector{Rate::Gbps(3), Rate::Gbps(6)});
  CHECK(ledger.Expire(kStart) == std::vector{kA});
  CHECK(ledger.available() == ledger.capacities());
}

// It makes random events, and records what the jobs have been told.
class Chaos {
 public:
  explicit Chaos(int seed) : random_(seed), fabric_(StartFabric(kShape)) {}

  void Step() {
    const JobId job{random_() % 5};
    const uint32_t event = random_() % 100;
    if (event < 15) {
      ChangeNetwork();
    } else if (!jobs_.contains(job)) {
      AddJob(job);
    } else if (event < 50) {
      fabric_->Request(job, {.upward = random_() % 3 != 0}, now_);
      leases_.erase(job);
      waiting_.insert(job);
    } else if (event < 58 && leases_.contains(job)) {
      fabric_->Request(job, {.widen = true}, now_);
      leases_[job] = now_ + kLease;
    } else if (event < 70) {
      fabric_->Renew(job, now_);
      if (leases_.contains(job)) leases_[job] = now_ + kLease;
    } else if (event < 88) {
      event < 84 ? fabric_->Release(job, now_) : RemoveJob(job);
      leases_.erase(job);
      waiting_.erase(job);
    } else {
      now_ += absl::Milliseconds(random_() % 3000);
    }
    PollAndCheck();
  }

  // With the network whole and no lease renewed, every request is served and then nothing is left.
  void Finish() {
    REQUIRE(fabric_->ReplaceTopology(lab::SpineLeafTopology(kShape)).ok());
    for (int i = 0; i < 12; ++i) REQUIRE(SetLink(i, planning::LinkState::kUp).ok());
    for (int i = 0; i < 7; ++i, now_ += kLease) PollAndCheck();
    CHECK(waiting_.empty());
    CHECK(fabric_->Loads().empty());
    CHECK(fabric_->NextDeadline() == absl::InfiniteFuture());
  }

 private:
  static constexpr planning::SpineLeaf kShape{.spines = 3, .spine_rate = Rate::Gbps(30)};

  std::string Any(const char* stem, uint32_t count) {
    return stem + std::to_string(random_() % count);
  }

  absl::Status SetLink(uint32_t i, planning::LinkState state) {
    return fabric_->SetLinkState("leaf" + std::to_string(i / 3), "spine" + std::to_string(i % 3),
                                 state);
  }

  void AddJob(JobId job) {
    JobShape shape{.worker_nodes = {Any("gpu", 8), Any("gpu", 8), Any("gpu", 8)},
                   .shard_nodes = {random_() % 2 == 0 ? "ps0" : Any("gpu", 8)},
                   .routing = static_cast<Routing>(random_() % 3),
                   .min_rate = Rate::Gbps(random_() % 2 == 0 ? 0 : 5),
                   .weight = static_cast<double>(1 + random_() % 4)};
    if (fabric_->AddJob(job, shape).ok()) jobs_.insert(job);
  }

  void RemoveJob(JobId job) {
    fabric_->RemoveJob(job);
    jobs_.erase(job);
  }

  void ChangeNetwork() {
    const std::string relay = random_() % 2 == 0 ? Any("leaf", 4) : Any("spine", 3);
    const uint32_t event = random_() % 10;
    if (event < 6) {
      REQUIRE(
          SetLink(random_() % 12, event < 2 ? planning::LinkState::kDown : planning::LinkState::kUp)
              .ok());
    } else if (event < 8) {
      fabric_->AddRelay(relay, event == 6 ? std::nullopt : std::optional(Rate::Gbps(60)));
    } else if (event == 8) {
      fabric_->RemoveRelay(relay);
    } else {
      const Rate rate = Rate::Gbps(static_cast<double>(10 + random_() % 40));
      REQUIRE(
          fabric_->ReplaceTopology(lab::SpineLeafTopology({.spines = 3, .spine_rate = rate})).ok());
    }
  }

  // What is booked on links that are not up.
  double BookedOnClosedLinks() const {
    double booked = 0;
    for (const LinkLoad& load : fabric_->Loads()) {
      REQUIRE(load.booked <= load.capacity * (1 + 1e-9));
      if (load.state != planning::LinkState::kUp) booked += load.booked / Rate::Gbps(1);
    }
    return booked;
  }

  void PollAndCheck() {
    const double before = BookedOnClosedLinks();
    std::erase_if(leases_, [this](const auto& lease) { return lease.second <= now_; });
    for (const Admission& admission : fabric_->Poll(now_)) {
      REQUIRE((admission.share ? *admission.share > 0 : !admission.reason.empty()));
      if (admission.share && waiting_.erase(admission.job) == 1)
        leases_[admission.job] = now_ + kLease;
    }
    REQUIRE(BookedOnClosedLinks() <= before + 1e-9);
    for (uint64_t job = 0; job < 5; ++job) {
      REQUIRE(fabric_->Granted(JobId{job}).has_value() == leases_.contains(JobId{job}));
    }
    for (const LinkLoad& load : fabric_->Loads())
      REQUIRE((!leases_.empty() || load.booked == Rate()));
    REQUIRE(fabric_->NextDeadline() > now_);
  }

  std::mt19937 random_;
  std::unique_ptr<Fabric> fabric_;
  absl::Time now_ = kStart;
  std::set<JobId> jobs_;
  std::set<JobId> waiting_;
  std::map<JobId, absl::Time> leases_;
};

TEST_CASE("Under any order of events, no link is overbooked and nothing leaks") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Chaos chaos(seed);
    for (int step = 0; step < 400; ++step) chaos.Step();
    chaos.Finish();
  }
}

}  // namespace
}  // namespace banyan::scheduler
