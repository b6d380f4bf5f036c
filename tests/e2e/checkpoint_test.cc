// Checkpoints, with real servers and disks.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_cat.h"
#include "tests/support/daemons.h"
#include "tests/support/small_training.h"

namespace banyan::testing {

namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Weights = SmallTraining::Weights;
using Starts = std::vector<uint64_t>;

constexpr uint64_t kRounds = 12;
constexpr const char* kFixture = "tests/e2e/fixtures/checkpoint-v1";

struct Session : Daemons {
  Session(int shards, const Arguments& flags) : server_flags(flags) {
    training.options.shards = shards;
    for (int shard = 0; shard < shards; ++shard)
      servers.push_back(&StartShard(absl::StrCat("ps", shard), flags));
  }

  Weights Train(uint64_t rounds) {
    Weights weights = training.Run(*this, rounds);
    INFO(training.errors << scheduler().err());
    REQUIRE(training.errors.empty());
    REQUIRE(Eventually([&] { return HoldsNothing(); }));
    return weights;
  }

  Arguments server_flags;
  SmallTraining training;
  std::vector<Process*> servers;
};

const Weights& Unbroken() {
  static const Weights weights = Session(1, {}).Train(kRounds);
  return weights;
}

std::set<std::string> Listing(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    names.insert(entry.path().filename());
  names.erase(".owner");
  return names;
}

std::string CopyOfFixture() {
  std::string folder = ScratchPath("checkpoints");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(kFixture)) {
    const fs::path copy = folder / entry.path().lexically_relative(kFixture);
    fs::create_directories(copy.parent_path());
    if (!entry.is_directory()) std::ofstream(copy) << ReadFile(entry.path());
  }
  return folder;
}

TEST_CASE("A job that is resumed on another number of shards equals an unbroken one, bit for bit") {
  const std::string folder = ScratchPath("checkpoints");
  Weights weights;
  uint64_t done = 0;
  for (const int shards : {2, 3, 1}) {
    Session session(shards,
                    {"--checkpoint-dir", folder, "--checkpoint-rounds=3", "--checkpoint-keep=2"});
    weights = session.Train(done + kRounds / 3);
    CHECK(session.training.starts == Starts{std::exchange(done, done + kRounds / 3)});
  }
  CHECK(weights == Unbroken());
  CHECK(weights != Weights());
  CHECK(Listing(folder).size() == 2);
  CHECK(Listing(folder).contains("round-000000000012"));
}

TEST_CASE("When a shard dies in mid-round, the result equals an unbroken run's, bit for bit") {
  const bool standby = GENERATE(false, true);
  Session session(
      2, standby ? Arguments() : Arguments{"--checkpoint-dir", ScratchPath("checkpoints")});
  if (standby) {
    for (int shard = 0; shard < 2; ++shard) session.StartShard("ps2", {"--standby"});
    REQUIRE(Eventually([&] { return session.Status()["jobs"][0]["shards"].size() == 4; }));
  }
  session.training.after_round = [&](Worker& worker) {
    return !standby && worker.round() == 4 ? worker.Checkpoint().Wait() : Status();
  };
  session.training.in_round = [&, struck = false](Worker& worker) mutable {
    if (worker.round() != 7 || std::exchange(struck, true)) return;
    session.servers[1]->Signal(SIGKILL);
    if (!standby) session.StartShard("ps2", session.server_flags);
  };
  CHECK(session.Train(kRounds) == Unbroken());
  CHECK(session.training.starts == (standby ? Starts{0} : Starts{0, 4}));
}

TEST_CASE(
    "A round that a lost worker has cut short is saved, and ends on other shards with nothing "
    "stepped twice") {
  const std::string folder = ScratchPath("checkpoints");
  // Both get the same gradients, but `early` has had round 3's step when rank 1 drops out.
  using Pair = std::array<std::vector<float>, 2>;
  const auto train = [&](int shards, bool drop_out) {
    const Session session(shards, {"--checkpoint-dir", folder});
    std::array<Pair, 2> weights;
    const Options options{.shards = shards, .timeout_seconds = drop_out ? 3 : 60};
    const std::string errors = Errors(RunRanks(session, 2, options, [&](Worker& worker) {
      auto& [early, late] = weights[worker.rank()];
      early = late = std::vector<float>(34'000, 1);
      RETURN_UNLESS_OK(
          worker.Declare({{"early", {34'000}, early}, {"late", {34'000}, late}}, {Adam{0.1}}));
      RETURN_UNLESS_OK(Expect(worker.round() == (drop_out ? 0 : 3), "no round is lost"));
      while (worker.round() < 6) {
        const std::vector<float> gradient(early.size(), 1.0F + static_cast<float>(worker.round()));
        worker.Push("early", gradient);
        RETURN_UNLESS_OK(worker.Pull("early", early).Wait());
        if (drop_out && worker.rank() == 1 && worker.round() == 3) break;
        worker.Push("late", gradient);
        worker.Pull("late", late);
        RETURN_UNLESS_OK(worker.EndRound().Wait());
      }
      return Status();
    }));
    INFO(errors);
    CHECK(errors.empty() == !drop_out);
    for (Process* server : session.servers) CHECK(server->Wait() == (drop_out ? 1 : 0));
    return weights[0];
  };
  train(2, true);
  Process check(Banyan({"checkpoint", "check", folder}));
  CHECK(check.Wait() == 0);
  CHECK_THAT(check.out(), ContainsSubstring("good: 3 rounds and part of the next"));
  const Pair weights = train(3, false);
  CHECK((weights[0] == weights[1]));
  CHECK(weights[0].back() < 0.5);
}

TEST_CASE("Killing a shard at any point of a checkpoint leaves a good one") {
  const int victim = GENERATE(0, 1);
  for (int point = 1;; ++point) {
    CAPTURE(victim, point);
    const std::string folder = CopyOfFixture();
    const Arguments flags = {"--checkpoint-dir", folder, "--checkpoint-keep=1"};
    Session session(0, flags);
    session.training.options.shards = 2;
    session.StartShard(absl::StrCat("ps", 1 - victim), flags);
    const std::string armed = ScratchPath("armed");
    session.training.in_round = [&](Worker&) { std::ofstream(armed).put('\n'); };
    Process& doomed = session.Start(Arguments{"server", absl::StrCat("--node=ps", victim)} + flags,
                                    {{"LD_PRELOAD", fs::absolute("tests/e2e/die_on_disk.so")},
                                     {"DIE_AT", absl::StrCat(point)},
                                     {"DIE_AFTER", armed}});
    // The job's end has a checkpoint written.
    session.training.Run(session, 6);
    REQUIRE(session.training.errors.empty());
    const int status = doomed.Wait();
    Process check(Banyan({"checkpoint", "check", folder}));
    REQUIRE(check.Wait() == 0);
    if (status == 128 + SIGKILL) continue;
    CHECK(status == 0);
    CHECK(point > 6);
    CHECK(Listing(folder) == std::set<std::string>{"round-000000000006"});
    break;
  }
}

TEST_CASE("The stored checkpoint of version 1 opens whole") {
  const std::string file = ScratchPath("model.safetensors");
  REQUIRE(Process(Banyan({"checkpoint", "export", kFixture, file})).Wait() == 0);
  CHECK((ReadFile(file) == ReadFile("tests/e2e/fixtures/exported.safetensors")));
  const std::string own = CopyOfFixture() + "/round-000000000005/shard-0000.values.safetensors";
  CHECK(Process(Banyan({"checkpoint", "export", kFixture, own})).Wait() == 2);

  // Without its moments and step counts, it would end elsewhere. Other processors may round
  // otherwise.
  Session session(3, {"--checkpoint-dir", CopyOfFixture()});
  const Weights weights = session.Train(kRounds);
  CHECK(session.training.starts == Starts{5});
  const auto close = [](float a, float b) { return std::abs(a - b) < 1e-5F; };
  CHECK(std::ranges::equal(weights.matrix, Unbroken().matrix, close));
  CHECK(weights.bias == Unbroken().bias);
  CHECK(close(weights.scale[0], Unbroken().scale[0]));
}

TEST_CASE("A job starts from an exported model") {
  const std::string folder = ScratchPath("checkpoints");
  const std::string file = ScratchPath("model.safetensors");
  const Weights trained = Session(2, {"--checkpoint-dir", folder}).Train(3);
  REQUIRE(Process(Banyan({"checkpoint", "export", folder, file})).Wait() == 0);
  Session session(3, {"--start-from", file});
  CHECK(session.Train(0) == trained);
  CHECK(session.training.starts == Starts{0});
}

TEST_CASE("Damage to any file of a checkpoint is named, and the one before it is used") {
  const std::string good = CopyOfFixture();
  const Weights whole = Session(2, {"--checkpoint-dir", good}).Train(8);
  const std::string newest = "round-000000000008";
  int way = 0;
  for (const std::string& name : Listing(fs::path(good) / newest)) {
    CAPTURE(name, way);
    const fs::path folder = ScratchPath("damaged");
    fs::copy(good, folder, fs::copy_options::recursive);
    std::string bytes = ReadFile(folder / newest / name);
    way % 3 == 0 ? static_cast<void>(bytes[bytes.size() - 2] ^= 1) : bytes.resize(bytes.size() / 2);
    std::ofstream(folder / newest / name) << bytes;
    if (way++ % 3 == 2) fs::remove(folder / newest / name);

    Process check(Banyan({"checkpoint", "check", folder}));
    CHECK(check.Wait() == 2);
    CHECK_THAT(check.out(), ContainsSubstring(newest + ": damaged") &&
                                ContainsSubstring(name.substr(0, name.rfind('.'))));
    Session session(2, {"--checkpoint-dir", folder});
    CHECK(session.Train(8) == whole);
    CHECK(session.training.starts == Starts{5});
    CHECK_THAT(session.servers[0]->err() + session.servers[1]->err(),
               ContainsSubstring(newest + " is damaged"));
    CHECK(Listing(folder).contains("damaged-" + newest));
    CHECK(Process(Banyan({"checkpoint", "check", folder})).Wait() == 0);
  }
}

TEST_CASE("A full disk is reported, and harms neither training nor older checkpoints") {
  const Arguments unshare = {"unshare", "--map-root-user", "--mount"};
  if (Process(unshare + Arguments{"true"}).Wait() != 0 && std::getenv("CI") == nullptr)
    SKIP("this needs user namespaces");
  Session session(0, {});
  session.training.options.shards = 1;
  const std::string disk = ScratchPath("disk");
  const Process server(
      unshare +
      Arguments{"sh", "-c", R"(mkdir "$0" && mount -t tmpfs -o size=2m disk "$0" && exec "$@")",
                disk} +
      Banyan({"server", "--scheduler", session.address(), "--checkpoint-dir", disk}));
  const std::string seen = absl::StrCat("/proc/", server.pid(), "/root", disk);
  std::map<uint64_t, std::string> outcomes;
  std::string status;
  session.training.after_round = [&](Worker& worker) {
    if (worker.round() == 3) std::ofstream(seen + "/ballast") << std::string(2 << 20, 'x');
    outcomes[worker.round()] = worker.Checkpoint().Wait().message();
    if (worker.round() != 8) return Status();
    Process check(Banyan({"checkpoint", "check", seen}));
    status = session.Status()["jobs"][0]["checkpoint_error"];
    fs::remove(seen + "/ballast");
    return Expect(check.Wait() == 0 && check.out().find("good: 2 rounds") != std::string::npos,
                  "older checkpoints stay");
  };
  CHECK(session.Train(kRounds) == Unbroken());
  for (const std::string& report : {outcomes[3], outcomes[8], status, server.err()})
    CHECK_THAT(report, ContainsSubstring("No space left on device"));
  CHECK(outcomes[2].empty());
  CHECK(outcomes[9].empty());
}

TEST_CASE("Job and tensor names never become paths") {
  const fs::path scratch = ScratchPath("outer");
  Session session(1, {"--job=../../job", "--checkpoint-dir", scratch / "inner"});
  session.training.options.job = "../../job";
  session.Train(1);
  CHECK(Listing(scratch) == std::set<std::string>{"inner"});
  CHECK(Listing(scratch / "inner/round-000000000001") ==
        std::set<std::string>{"manifest.crc32c", "manifest.json", "shard-0000.json",
                              "shard-0000.master.safetensors", "shard-0000.moment1.safetensors",
                              "shard-0000.moment2.safetensors", "shard-0000.values.safetensors"});
}

TEST_CASE("What a server cannot hold or restore is refused by name") {
  const auto [flag, message] = GENERATE(table<std::string, std::string>({
      {"--shard-memory=1KiB", "its --shard-memory is 1 KiB"},
      {"--checkpoint-dir=" + CopyOfFixture(), "lacks tensor 'bench0'"},
      {"--start-from=tests/e2e/fixtures/exported.safetensors",
       "none of the tensors that the job declares"},
      {"--start-from=tests/e2e/die_on_disk.so", "die_on_disk.so: it is not a safetensors file"},
      {"--checkpoint-rounds=3", "needs --checkpoint-dir"},
  }));
  Process run(Banyan({"run", "-n1", flag, "--"}) + Banyan({"worker", "bench", "--op=step"}));
  CHECK(run.Wait() > 0);
  CHECK_THAT(run.err(), ContainsSubstring(message));
}

}  // namespace

}  // namespace banyan::testing
