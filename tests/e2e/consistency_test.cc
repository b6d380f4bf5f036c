// Relaxed rounds, with real processes. The tests hold a worker back themselves, and time nothing.
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "tests/support/ranks.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::json;

// One tensor under plain SGD at a rate of 1.
class Stepper {
 public:
  explicit Stepper(Worker& worker) : worker_(worker) {}

  Status Declare() { return worker_.Declare({{"w", {kSize}, values_}}, {Sgd{1}}); }
  Status Step(float gradient) {
    const std::vector<float> gradients(kSize, gradient);
    worker_.Pull("w", values_);
    worker_.Push("w", gradients);
    return worker_.EndRound().Wait();
  }
  Status Has(float value) const {
    const auto close = [&](float each) { return std::abs(each - value) < 1e-4F; };
    return Expect(std::ranges::all_of(values_, close),
                  "rank " + std::to_string(worker_.rank()) + " has " + std::to_string(value) +
                      " and not " + std::to_string(values_[0]));
  }

 private:
  static constexpr int64_t kSize = 50'000;

  Worker& worker_;
  std::vector<float> values_ = std::vector<float>(kSize);
};

class TwoShards : public Daemons {
 public:
  TwoShards() : Daemons({"--topology", SpineLeafFile()}) {
    StartRelays(AllSwitches());
    for (const char* node : {"ps0", "ps1"}) StartShard(node);
  }

  void Run(int workers, Options options,
           const std::function<banyan::Status(Worker&, Stepper&)>& body) {
    options.shards = 2;
    CheckAllOk(RunRanks(*this, workers, options, [&](Worker& worker) {
      Stepper stepper(worker);
      RETURN_UNLESS_OK(stepper.Declare());
      return body(worker, stepper);
    }));
  }
};

Status Await(const std::atomic<int>& count, int least) {
  return Expect(Eventually([&] { return count >= least; }), "the others get that far");
}

TEST_CASE("A worker runs exactly its staleness ahead, and no gradient is lost") {
  std::atomic<int> fast_steps = 0;
  std::atomic<int> slow_begun = 0;
  TwoShards().Run(2, {.staleness = 2}, [&](Worker& worker, Stepper& stepper) {
    for (int step = 0; step < 8; ++step) {
      if (worker.rank() == 1) {
        RETURN_UNLESS_OK(Await(fast_steps, step == 0 ? 0 : std::min(step + 2, 8)));
        ++slow_begun;
      }
      RETURN_UNLESS_OK(stepper.Step(worker.rank() == 0 ? 1 : 3));
      RETURN_UNLESS_OK(stepper.Has(-2 * static_cast<float>(worker.version())));
      if (worker.rank() == 0)
        RETURN_UNLESS_OK(Expect(++fast_steps <= slow_begun + 2, "it is at most 2 ahead"));
    }
    RETURN_UNLESS_OK(worker.MakeRoundExact());
    RETURN_UNLESS_OK(stepper.Step(0));
    return stepper.Has(-16);
  });
}

TEST_CASE("A round closes without a late worker, whose gradient is dropped or carried") {
  const bool carry = GENERATE(false, true);
  const Options options{.quorum = 2, .late = carry ? "carry" : "drop"};
  std::atomic<int> finished = 0;
  TwoShards().Run(3, options, [&](Worker& worker, Stepper& stepper) {
    if (worker.rank() < 2) {
      for (int step = 1; step <= 3; ++step) {
        RETURN_UNLESS_OK(stepper.Step(worker.rank() == 0 ? 1 : 3));
        RETURN_UNLESS_OK(stepper.Has(-2 * static_cast<float>(step)));
      }
      RETURN_UNLESS_OK(Expect(worker.attendance().throughout == std::vector{0, 1}, "two count"));
      ++finished;
    } else {
      RETURN_UNLESS_OK(Await(finished, 2));
      // The others wait in the barrier, so a carried gradient makes a round of its own.
      RETURN_UNLESS_OK(stepper.Step(100));
      RETURN_UNLESS_OK(stepper.Has(carry ? -106 : -6));
      RETURN_UNLESS_OK(Expect(worker.round() == (carry ? 4 : 3), "it skips the rounds it missed"));
    }
    RETURN_UNLESS_OK(worker.Barrier().Wait());
    RETURN_UNLESS_OK(worker.MakeRoundExact());
    RETURN_UNLESS_OK(stepper.Step(0));
    RETURN_UNLESS_OK(Expect(worker.attendance().throughout.size() == 3, "all count"));
    return stepper.Has(carry ? -106 : -6);
  });
}

TEST_CASE("A late step that stores fills a quorum, and does not wait for a worker that pauses") {
  std::atomic<int> finished = 0;
  TwoShards daemons;
  CheckAllOk(RunRanks(daemons, 2, {.shards = 2, .quorum = 1}, [&](Worker& worker) {
    std::vector<float> stepped = {0};
    std::vector<float> stored = {0};
    const std::vector<float> one = {1};
    RETURN_UNLESS_OK(worker.Declare({{"w", {1}, stepped}, {"s", {1}, stored}}, {Sgd{1}}));
    RETURN_UNLESS_OK(Await(finished, worker.rank()));
    if (worker.rank() == 1) worker.Store("s", one);
    worker.Pull("w", stepped);
    worker.Push("w", one);
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    ++finished;
    RETURN_UNLESS_OK(Await(finished, 2));
    RETURN_UNLESS_OK(worker.MakeRoundExact());
    worker.Pull("w", stepped);
    worker.Pull("s", stored);
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    return Expect(stepped[0] == -2 && stored == one, "both gradients and the store count");
  }));
}

TEST_CASE("At a deadline, a round closes with whoever is there") {
  std::atomic<int> finished = 0;
  TwoShards().Run(2, {.deadline_seconds = 0.02}, [&](Worker& worker, Stepper& stepper) {
    if (worker.rank() == 1) RETURN_UNLESS_OK(Await(finished, 1));
    RETURN_UNLESS_OK(stepper.Step(worker.rank() == 0 ? 5 : 100));
    ++finished;
    RETURN_UNLESS_OK(stepper.Has(-5));
    return worker.Barrier().Wait();
  });
}

TEST_CASE("A carried gradient does not wait for good for a worker that pauses") {
  std::atomic<int> finished = 0;
  const Options options{.deadline_seconds = 0.02, .late = "carry"};
  TwoShards().Run(2, options, [&](Worker& worker, Stepper& stepper) {
    RETURN_UNLESS_OK(Await(finished, worker.rank()));
    RETURN_UNLESS_OK(stepper.Step(worker.rank() == 0 ? 5 : 100));
    ++finished;
    RETURN_UNLESS_OK(stepper.Has(worker.rank() == 0 ? -5 : -105));
    return Await(finished, 2);
  });
}

TEST_CASE("Local steps are refused where merges from the same values would add up") {
  const Options options = GENERATE(Options{.staleness = 1}, Options{.asynchronous = true},
                                   Options{.deadline_seconds = 1, .late = "carry"});
  Daemons daemons;
  daemons.StartShard("ps0");
  const std::string errors = Errors(RunRanks(daemons, 1, options, [](Worker& worker) {
    std::array<float, 1> value{};
    return worker.Declare({{.name = "w", .shape = {1}, .initial = value, .local = true}}, {Sgd{1}});
  }));
  CHECK_THAT(errors, ContainsSubstring("local steps cannot go with --"));
}

TEST_CASE("An asynchronous step shrinks with its gradient's staleness") {
  std::atomic<int> finished = 0;
  TwoShards().Run(2, {.asynchronous = true}, [&](Worker& worker, Stepper& stepper) {
    if (worker.rank() == 0) {
      for (int step = 0; step < 3; ++step) RETURN_UNLESS_OK(stepper.Step(1));
      ++finished;
      RETURN_UNLESS_OK(stepper.Has(-3));
    } else {
      RETURN_UNLESS_OK(Await(finished, 1));
      RETURN_UNLESS_OK(stepper.Step(8));
      RETURN_UNLESS_OK(stepper.Has(-3 - 8.0F / 4));
    }
    return worker.Barrier().Wait();
  });
}

TEST_CASE("Merges give the weighted mean of local models, or an outer Nesterov step") {
  const bool nesterov = GENERATE(false, true);
  TwoShards daemons;
  CheckAllOk(RunRanks(daemons, 3, {.shards = 2}, [&](Worker& worker) {
    std::vector<float> values(40'000, 10);
    const Sgd outer =
        nesterov ? Sgd{.learning_rate = 0.5, .momentum = 0.5, .nesterov = true} : Sgd{1};
    RETURN_UNLESS_OK(worker.Declare(
        {{.name = "w", .shape = {40'000}, .initial = values, .local = true}, {"other", {1}}},
        {outer}));
    RETURN_UNLESS_OK(worker.SetSamples(std::array{1, 2, 5}[worker.rank()]));
    // The weighted mean of these moves is 3 every time.
    for (const float due : nesterov ? std::array{12.25F, 14.875F} : std::array{13.0F, 16.0F}) {
      for (float& value : values) value += std::array{-8.0F, 6.0F, 4.0F}[worker.rank()];
      worker.Merge("w", values);
      RETURN_UNLESS_OK(worker.EndRound().Wait());
      RETURN_UNLESS_OK(Expect(values == std::vector(40'000, due), "it is " + std::to_string(due)));
    }
    std::array<float, 1> other{};
    return Expect(worker.Merge("other", other).Wait().message().find("local") != std::string::npos,
                  "another tensor is refused");
  }));
}

TEST_CASE("A staleness of 0 gives the bits of synchronous training") {
  const auto checksums = [](const Arguments& flags) {
    Process run(Banyan(Arguments{"run", "-n3", "--deterministic"} + flags + Arguments{"--"} +
                       Banyan({"worker", "bench", "--op=step", "--size=1MiB", "--json"})));
    REQUIRE(run.Wait() == 0);
    std::multiset<std::string> all;
    std::istringstream lines(run.out());
    for (std::string line; std::getline(lines, line);)
      all.insert(Json::parse(line)["checksum"].dump());
    REQUIRE(all.size() == 30);
    return all;
  };
  CHECK(checksums({"--staleness=0"}) == checksums({}));
}

TEST_CASE("The benchmark verifies every element in every mode") {
  const char* op = GENERATE("--op=pull", "--op=allreduce", "--op=step");
  const Arguments mode = GENERATE(Arguments{"--staleness=2"}, Arguments{"--asynchronous"},
                                  Arguments{"--quorum=2", "--compression=lossless"},
                                  Arguments{"--deadline=0.001", "--late=carry"});
  Process run(Banyan(Arguments{"run", "-n3", "--shards=2"} + mode + Arguments{"--"} +
                     Banyan({"worker", "bench", op, "--size=256KiB", "--rounds=40"})));
  const int status = run.Wait();
  INFO(op << " " << mode[0] << ": " << run.err());
  CHECK(status == 0);
  CHECK_THAT(run.out(), ContainsSubstring("every element verified"));
}

TEST_CASE("The status names a slow worker, and one that freezes is detached and taken back") {
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartShard("ps0");
  const Arguments flags = {"--op=step", "--rounds=1000000", "--quorum=2"};
  const Process& first = daemons.StartBench(0, 3, flags + Arguments{"--compute=0.005"});
  daemons.StartBench(1, 3, flags + Arguments{"--compute=0.005"});
  const Process& slow = daemons.StartBench(2, 3, flags + Arguments{"--compute=0.3"});
  REQUIRE(GoesOn(slow, 2));
  const auto worker = [&](int rank) { return daemons.Status()["jobs"][0]["workers"][rank]; };
  CHECK(Eventually([&] { return worker(2)["slow"] && !worker(0)["slow"]; }));
  CHECK(worker(2)["times_late"] > 0);
  Process& status = daemons.Start({"status"});
  REQUIRE(status.Wait() == 0);
  CHECK_THAT(status.out().substr(status.out().find("SLOW")), ContainsSubstring("worker 2  w2"));

  slow.Signal(SIGSTOP);
  REQUIRE(Eventually([&] {
    return daemons.scheduler().err().find("worker 2 on w2 is detached") != std::string::npos;
  }));
  CHECK(GoesOn(first));
  slow.Signal(SIGCONT);
  CHECK(GoesOn(slow, 2));
  CHECK(Eventually([&] { return !worker(2)["detached"]; }));
  CHECK(GoesOn(slow, 2));

  slow.Signal(SIGKILL);
  CHECK(Eventually([&] {
    const nlohmann::json job = daemons.Status()["jobs"][0];
    return job["state"] == "running" &&
           job["detail"].get<std::string>().ends_with("still missing rank 2");
  }));
}

TEST_CASE("Options that cannot work together are refused at join, with the reason") {
  const auto [options, reason] = GENERATE(table<Options, const char*>({
      {{.staleness = 1, .quorum = 2}, "--staleness cannot go with --quorum"},
      {{.staleness = 1, .asynchronous = true}, "cannot go with --asynchronous"},
      {{.deadline_seconds = 1, .asynchronous = true}, "cannot go with --deadline"},
      {{.deterministic = true, .staleness = 1}, "cannot be --deterministic"},
      {{.deterministic = true, .quorum = 2}, "cannot be --deterministic"},
      {{.quorum = 4}, "--quorum 4 is more than --workers 3"},
      {{.quorum = 0}, "--quorum must be at least 1"},
      {{.staleness = 65}, "at most 64"},
      {{.timeout_seconds = 5, .deadline_seconds = 5}, "the job would fail first"},
      {{.timeout_seconds = 5, .deadline_seconds = 1e300}, "the job would fail first"},
      {{.late = "carry"}, "--late needs --quorum or --deadline"},
      {{.quorum = 2, .late = "keep"}, "must be drop or carry"},
  }));
  Options given = options;
  given.rank = 0;
  given.workers = 3;
  const Daemons daemons;
  given.scheduler = daemons.address();
  const Status status = Worker::Join(given).status();
  CHECK(status.code() == Status::Code::kInvalidArgument);
  CHECK_THAT(status.message(), ContainsSubstring(reason));
}

}  // namespace
}  // namespace banyan::testing
