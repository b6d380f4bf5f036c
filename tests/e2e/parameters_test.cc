// Tables, and shards that change while a job runs, with real processes. tests/python compares the
// tables' optimizers with PyTorch's.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "base/random.h"
#include "model/layout.h"
#include "tests/support/small_training.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

std::vector<uint64_t> Range(uint64_t first, size_t count) {
  std::vector<uint64_t> keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

// Two workers train two tables, whose gradients depend on their rows. The stored checkpoint under
// tests/e2e/fixtures is its, so it must never change.
struct RowTraining {
  // Returns all the rows that it may have touched.
  std::vector<float> Run(const Daemons& daemons, uint64_t rounds) {
    std::vector<float> result;
    options.deterministic = true;
    CheckAllOk(RunRanks(daemons, 2, options, [&](Worker& worker) {
      RETURN_UNLESS_OK(worker.Declare({}, {Adam{0.01}, Adagrad{0.1, 0.01, 0.5}},
                                      {{"users", 5, 0, 0.5, 7}, {"items", 5, 1, 0.5}}));
      while (worker.round() < rounds) {
        RETURN_UNLESS_OK(Step(worker));
        if (worker.rank() == 0) RETURN_UNLESS_OK(after_round(worker));
        if (pauses.contains(worker.round())) RETURN_UNLESS_OK(worker.Barrier().Wait());
      }
      for (const char* table : {"users", "items"}) {
        std::vector<float> rows(5 * kKeys);
        RETURN_UNLESS_OK(worker.Lookup(table, Range(kFirst, kKeys), rows).Wait());
        if (worker.rank() == 0) result.insert(result.end(), rows.begin(), rows.end());
      }
      return worker.Barrier().Wait();
    }));
    return result;
  }

  static Status Step(Worker& worker) {
    std::vector<uint64_t> keys(30);
    for (size_t index = 0; index < keys.size(); ++index)
      keys[index] = kFirst + RandomBits(2 * worker.round() + worker.rank(), index) % kKeys;
    for (const char* table : {"users", "items"}) {
      std::vector<float> rows(5 * keys.size());
      RETURN_UNLESS_OK(worker.Lookup(table, keys, rows).Wait());
      for (size_t index = 0; index < rows.size(); ++index)
        rows[index] += static_cast<float>(index % 3);
      worker.PushRows(table, keys, rows);
    }
    return worker.EndRound().Wait();
  }

  // They wrap around.
  static constexpr uint64_t kFirst = UINT64_MAX - 40;
  static constexpr size_t kKeys = 100;

  Options options;
  std::function<Status(Worker&)> after_round = [](Worker&) { return Status(); };
  std::set<uint64_t> pauses;  // They are as in SmallTraining.
};

void StartShards(Daemons& daemons, int count, const Arguments& flags = {}) {
  for (int shard = 0; shard < count; ++shard)
    daemons.StartShard("ps" + std::to_string(shard), flags);
}

std::vector<float> UnbrokenRows(uint64_t rounds) {
  Daemons daemons;
  StartShards(daemons, 1);
  return RowTraining().Run(daemons, rounds);
}

size_t CountServers(Daemons& daemons, const std::vector<const char*>& kinds) {
  const nlohmann::json job = daemons.Status()["jobs"][0];
  size_t count = 0;
  for (const char* kind : kinds) count += job[kind].size();
  return count;
}

// Goes from 2 shards to 3 at round 3, and drains the lead at round 6. The other rank may have begun
// that round, which must then end first. The training must pause after it, at rounds 4 and 7.
class ShardChanges {
 public:
  ShardChanges(Daemons& daemons, const Process& lead) : daemons_(daemons), lead_(lead) {}

  Status operator()(Worker& worker) {
    const uint64_t round = worker.round();
    if (round == 3) {
      daemons_.StartShard("ps2");
      Eventually([&] { return CountServers(daemons_, {"shards", "spares", "standbys"}) == 3; });
    }
    if (round == 3 || round == 6) return Order(round == 3 ? "--to=3" : "--drain=ps0");
    if (round != 4 && round != 7) return {};
    RETURN_UNLESS_OK(Expect(order_->Wait() == 0, "it is done: " + order_->err()));
    RETURN_UNLESS_OK(
        Expect(CountServers(daemons_, {"shards"}) == (round == 4 ? 3 : 2), "it has them"));
    return Expect(round == 4 || Eventually([&] { return !IsRunning(lead_.pid()); }), "one exits");
  }

 private:
  Status Order(const char* flag) {
    const size_t before = daemons_.scheduler().err().size();
    order_ = &daemons_.Start({"reshard", flag});
    const auto taken = [&] {
      return daemons_.scheduler().err().find("shards will change", before) != std::string::npos;
    };
    return Expect(Eventually(taken), "the scheduler takes the order");
  }

  Daemons& daemons_;
  const Process& lead_;
  Process* order_ = nullptr;
};

TEST_CASE("Going from 2 shards to 3 and back changes no bit") {
  const auto train = [](auto training, bool changes) {
    Daemons daemons;
    Process& lead = daemons.StartShard("ps0");
    daemons.StartShard("ps1");
    training.options.shards = 2;
    if (changes) {
      training.after_round = ShardChanges(daemons, lead);
      training.pauses = {4, 7};
    }
    auto result = training.Run(daemons, 10);
    if constexpr (requires { training.errors; }) CHECK(training.errors == "");
    CHECK(lead.Wait() == 0);
    return result;
  };
  CHECK(train(SmallTraining(), true) == train(SmallTraining(), false));
  CHECK(train(RowTraining(), true) == UnbrokenRows(10));
}

TEST_CASE("A move that cannot be made is refused, and the job goes on") {
  Daemons daemons;
  StartShards(daemons, 1);
  const Process& worker = daemons.StartBench(0, 1, {"--op=step", "--rounds=1000000"});
  REQUIRE(GoesOn(worker));
  const auto refusal = [&](const Arguments& flags) {
    Process& order = daemons.Start(Arguments{"reshard"} + flags);
    CHECK(order.Wait() > 0);
    return order.err();
  };
  CHECK_THAT(refusal({"--to=2"}), ContainsSubstring("first start 1 more"));
  CHECK_THAT(refusal({"--drain=ps7"}), ContainsSubstring("no shard on 'ps7'"));
  CHECK_THAT(refusal({"--job=other", "--to=2"}), ContainsSubstring("there is no job 'other'"));
  // With the standby's assignment taken, the small server waits as a spare, and is the move's first
  // choice.
  daemons.StartShard("ps1", {"--standby"});
  REQUIRE(Eventually([&] { return CountServers(daemons, {"standbys"}) == 1; }));
  daemons.StartShard("ps2", {"--shard-memory=16KiB"});
  REQUIRE(Eventually([&] { return CountServers(daemons, {"spares"}) == 1; }));
  CHECK_THAT(refusal({"--drain=ps0"}), ContainsSubstring("its --shard-memory is 16 KiB"));
  CHECK(GoesOn(worker));
}

TEST_CASE("Tables go on from a checkpoint on other shards, and start from an export") {
  const std::string folder = ScratchPath("checkpoints");
  for (const auto [shards, rounds] : {std::pair(3, 4), std::pair(2, 9)}) {
    Daemons daemons;
    StartShards(daemons, shards, {"--checkpoint-dir", folder});
    CHECK(RowTraining{{.shards = shards}}.Run(daemons, rounds) == UnbrokenRows(rounds));
    CHECK(daemons.last().Wait() == 0);
  }
  const std::string file = ScratchPath("model.safetensors");
  REQUIRE(Process(Banyan({"checkpoint", "export", folder, file})).Wait() == 0);
  Daemons daemons;
  StartShards(daemons, 2, {"--start-from", file});
  CHECK(RowTraining{{.shards = 2}}.Run(daemons, 0) == UnbrokenRows(9));

  const std::string rows = folder + "/round-000000000009/shard-0001.rows.safetensors";
  std::fstream(rows).seekp(-3, std::ios::end).put('!');
  Process check(Banyan({"checkpoint", "check", folder}));
  CHECK(check.Wait() == 2);
  CHECK_THAT(check.out(), ContainsSubstring("in shard-0001.rows.safetensors does not match"));
}

TEST_CASE("The stored checkpoint of tables opens, and training goes on from it") {
  const std::string folder = ScratchPath("checkpoints");
  std::filesystem::copy("tests/e2e/fixtures/tables-v1", folder,
                        std::filesystem::copy_options::recursive);
  Daemons daemons;
  StartShards(daemons, 3, {"--checkpoint-dir", folder});
  uint64_t first = 0;
  RowTraining training{{.shards = 3}, [&](Worker& worker) {
                         if (first == 0) first = worker.round();
                         return Status();
                       }};
  // Processors differ in the last bits of a step.
  CHECK(std::ranges::equal(training.Run(daemons, 6), UnbrokenRows(6),
                           [](float a, float b) { return std::abs(a - b) < 1e-5F; }));
  CHECK(first == 5);
}

TEST_CASE("A table of several slabs goes on from a checkpoint") {
  constexpr int64_t kWidth = 65'536;
  const std::vector<uint64_t> keys = Range(0, 300);
  std::vector<float> gradients(keys.size() * kWidth);
  for (size_t index = 0; index < gradients.size(); ++index)
    gradients[index] = static_cast<float>(index % 1'000'003);
  const std::string folder = ScratchPath("slabs");
  for (const int shards : {1, 2}) {
    Daemons daemons;
    StartShards(daemons, shards, {"--checkpoint-dir", folder});
    CheckAllOk(RunRanks(daemons, 1, {.shards = shards}, [&](Worker& worker) {
      RETURN_UNLESS_OK(worker.Declare({}, {Sgd{1}}, {{"wide", kWidth}}));
      worker.PushRows("wide", keys, gradients);
      RETURN_UNLESS_OK(worker.EndRound().Wait());
      std::vector<float> rows(gradients.size());
      RETURN_UNLESS_OK(worker.Lookup("wide", keys, rows).Wait());
      const auto stepped = [&](float row, float gradient) { return row == -shards * gradient; };
      return Expect(std::ranges::equal(rows, gradients, stepped), "each launch adds one step");
    }));
    CHECK(daemons.last().Wait() == 0);
  }
}

TEST_CASE("A standby takes a table over") {
  Daemons daemons;
  const Process& shard = daemons.StartShard("ps0");
  RowTraining training{.pauses = {3}};
  training.after_round = [&](Worker& worker) {
    if (worker.round() == 2) {
      daemons.StartShard("ps1");
      Eventually([&] { return CountServers(daemons, {"spares", "standbys"}) == 1; });
    }
    if (worker.round() == 3) return Expect(daemons.AwaitStandby(), "the standby has its copy");
    if (worker.round() == 5) shard.Signal(SIGKILL);
    return Status();
  };
  CHECK(training.Run(daemons, 8) == UnbrokenRows(8));
}

TEST_CASE("A full table refuses new rows and keeps the old") {
  const bool own_limit = GENERATE(true, false);
  constexpr uint64_t kLimit = 100 * (4 * sizeof(float) + 48);
  Daemons daemons;
  StartShards(daemons, 1,
              own_limit ? Arguments() : Arguments{"--shard-memory", std::to_string(kLimit)});
  CheckAllOk(RunRanks(daemons, 1, {}, [&](Worker& worker) {
    RETURN_UNLESS_OK(worker.Declare(
        {}, {Sgd{1}}, {{.name = "t", .width = 4, .max_bytes = own_limit ? kLimit : 0}}));
    const auto push = [&](size_t count) {
      const std::vector<float> ones(4 * count, 1);
      worker.PushRows("t", Range(0, count), ones);
      return worker.EndRound().Wait();
    };
    RETURN_UNLESS_OK(push(100));
    const Status full = push(150);
    RETURN_UNLESS_OK(Expect(
        full.code() == Status::Code::kTableFull && full.message().starts_with("table 't' is full"),
        "it is full"));
    RETURN_UNLESS_OK(push(100));
    std::vector<float> rows(600);
    RETURN_UNLESS_OK(worker.Lookup("t", Range(0, 150), rows).Wait());
    std::vector<float> due(400, -3);
    due.resize(600);
    return Expect(rows == due, "the old rows have had every step, and the new ones none");
  }));
}

TEST_CASE("Rows of any width travel in relaxed rounds too") {
  const Options options = GENERATE(Options{.staleness = 2}, Options{.asynchronous = true});
  Daemons daemons;
  StartShards(daemons, 1);
  CheckAllOk(RunRanks(daemons, 2, options, [&](Worker& worker) {
    RETURN_UNLESS_OK(worker.Declare({}, {Sgd{1}}, {{"wide", 65'536}}));
    const std::vector<uint64_t> own = {static_cast<uint64_t>(worker.rank())};
    std::vector<float> row(65'536, 2);
    worker.PushRows("wide", own, row);
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    RETURN_UNLESS_OK(worker.MakeRoundExact());
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    RETURN_UNLESS_OK(worker.Lookup("wide", own, row).Wait());
    RETURN_UNLESS_OK(Expect(row[0] <= -1 && row == std::vector(65'536, row[0]), "it is stepped"));
    return worker.Barrier().Wait();
  }));
}

TEST_CASE("A worker may look rows up after all others have left") {
  Daemons daemons;
  StartShards(daemons, 1);
  CheckAllOk(RunRanks(daemons, 3, {}, [&](Worker& worker) {
    RETURN_UNLESS_OK(worker.Declare({}, {Sgd{1}}, {{"t", 1}}));
    std::array row = {3.0F};
    worker.PushRows("t", Range(7, 1), row);
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    const auto alone = [&] {
      const nlohmann::json workers = daemons.Status()["jobs"][0]["workers"];
      return workers[0]["left"] && workers[2]["left"];
    };
    if (worker.rank() != 1) return Status();
    RETURN_UNLESS_OK(Expect(Eventually(alone), "they leave"));
    RETURN_UNLESS_OK(worker.Lookup("t", Range(7, 1), row).Wait());
    return Expect(row[0] == -3, "it has had its step");
  }));
}

TEST_CASE("Wrong tables and calls on them are refused by name") {
  Daemons daemons;
  StartShards(daemons, 1);
  std::vector<std::string> errors;
  CheckAllOk(RunRanks(daemons, 1, {}, [&](Worker& worker) {
    errors.push_back(worker.Declare({}, {AdamW{}}, {{"t", 4}}).message());
    errors.push_back(worker.Declare({}, {Sgd{}}, {{"t", 0}}).message());
    errors.push_back(worker.Declare({{"t.keys", {1}}}, {Sgd{}}, {{"t", 4}}).message());
    RETURN_UNLESS_OK(worker.Declare({{"w", {4}}}, {Adagrad{}}, {{"t", 4}}));
    std::vector<float> row(4);
    errors.push_back(worker.Push("w", row).Wait().message());
    errors.push_back(worker.Lookup("w", Range(0, 1), row).Wait().message());
    errors.push_back(worker.Lookup("t", Range(0, 2), row).Wait().message());
    RETURN_UNLESS_OK(worker.Lookup("t", Range(0, 0), {nullptr, 0}).Wait());
    worker.PushRows("t", Range(0, 1), row);
    errors.push_back(worker.PushRows("t", Range(0, 1), row).Wait().message());
    return Expect(!worker.EndRound().Wait().ok(), "the round reports them");
  }));
  const std::array reasons = {"would move rows that are not pushed",  "its width must lie between",
                              "it needs the name 't.keys'",           "Adagrad steps only tables",
                              "table 'w' was not declared",           "has 32 bytes for 2 keys",
                              "has been pushed in this round already"};
  REQUIRE(errors.size() == reasons.size());
  for (size_t index = 0; index < errors.size(); ++index)
    CHECK_THAT(errors[index], ContainsSubstring(reasons[index]));
}

TEST_CASE("Small sequential keys, and those of any stride, spread evenly") {
  const uint64_t stride = GENERATE(1ULL, 8ULL, 1ULL << 32);
  const uint32_t shards = GENERATE(2U, 3U, 8U);
  std::vector<int> counts(shards);
  for (uint64_t key = 0; key < 2000 * uint64_t{shards}; ++key)
    ++counts[model::ShardOfKey(key * stride, shards)];
  CHECK(std::ranges::min(counts) > 1850);
  CHECK(std::ranges::max(counts) < 2150);
}

TEST_CASE("The benchmark of rows checks every element") {
  Process run(Banyan(
      Arguments{"run", "-n3", "--shards=2", "--"} +
      Banyan({"worker", "bench", "--op=rows", "--keys=50000", "--size=2MiB", "--rounds=4"})));
  CHECK(run.Wait() == 0);
  CHECK_THAT(run.out(), ContainsSubstring("every element verified"));
}

}  // namespace
}  // namespace banyan::testing
