// Tensors of every shape, and callers of every habit, through the public API.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <latch>
#include <nlohmann/json.hpp>

#include "tests/support/ranks.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

// A scheduler, relays on every switch, and shards.
struct Fixture : Daemons {
  explicit Fixture(int shards = 1) : Daemons({"--topology", SpineLeafFile()}) {
    StartRelays(AllSwitches());
    for (int shard = 0; shard < shards; ++shard) StartShard("ps" + std::to_string(shard));
  }
};

TEST_CASE("Declarations that differ are named with both ranks and both shapes") {
  Fixture daemons;
  const std::vector<Status> statuses = RunRanks(daemons, 2, {}, [](Worker& worker) {
    return worker.Declare({{"bias", {4}}, {"fc.weight", {3, 5 + worker.rank()}}});
  });
  for (const Status& status : statuses) {
    CHECK_THAT(status.message(),
               ContainsSubstring("rank 0 declares 'fc.weight' as float32 [3, 5]") &&
                   ContainsSubstring("rank 1 declares 'fc.weight' as float32 [3, 6]"));
  }
  CHECK(daemons.last().Wait() == 1);
}

TEST_CASE("An empty tensor, a scalar and 10,000 tiny ones make the trip") {
  constexpr size_t kTiny = 10'000;
  const Fixture daemons(2);
  CheckAllOk(RunRanks(daemons, 3, {.shards = 2}, [](Worker& worker) -> Status {
    std::vector<float> nothing;
    std::array<float, 1> scalar = {3.0F * static_cast<float>(worker.rank())};
    std::vector<std::array<float, 3>> tiny(kTiny);
    std::vector<Tensor> tensors = {{"empty", {0, 7}, nothing}, {"scalar", {}}};
    for (size_t i = 0; i < kTiny; ++i) tensors.push_back({std::to_string(i), {3}});
    RETURN_UNLESS_OK(worker.Declare(tensors, {Sgd{1}}));
    worker.Push("empty", nothing);
    worker.Pull("empty", nothing);
    worker.AllReduce("scalar", scalar);
    for (size_t i = 0; i < kTiny; ++i) {
      tiny[i].fill(static_cast<float>(i + worker.rank()));
      worker.Push(std::to_string(i), tiny[i]);
      worker.Pull(std::to_string(i), tiny[i]);
    }
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    for (size_t i = 0; i < kTiny; ++i) {
      RETURN_UNLESS_OK(
          Expect(std::abs(tiny[i][2] + static_cast<float>(i + 1)) < 0.01, "a tiny one is stepped"));
    }
    return Expect(std::abs(scalar[0] - 3) < 1e-6, "the scalar is the mean");
  }));
}

TEST_CASE("One huge tensor spreads evenly over the shards") {
  constexpr int64_t kElements = 6'000'001;
  Daemons daemons;
  for (const char* node : {"ps0", "ps1", "ps2"}) daemons.StartShard(node);
  CheckAllOk(RunRanks(daemons, 2, {.shards = 3}, [](Worker& worker) -> Status {
    std::vector<float> values(kElements, 1);
    RETURN_UNLESS_OK(worker.Declare({{"embedding", {kElements}}}));
    worker.AllReduce("embedding", values);
    return worker.EndRound().Wait();
  }));
  CHECK(Eventually([&] {
    const nlohmann::json shards = daemons.Status()["ended_jobs"][0]["shards"];
    return shards.size() == 3 && std::ranges::all_of(shards, [](const nlohmann::json& shard) {
             // A shard sends its part to one child or to both workers.
             const double copies =
                 shard.at("sent_tensor_bytes").get<double>() / (4.0 * kElements / 3);
             return std::abs(copies - 1) < 1e-3 || std::abs(copies - 2) < 1e-3;
           });
  }));
}

TEST_CASE("Workers may push in different orders and skip tensors, past the relays' buffers") {
  constexpr int kTensors = 5;
  constexpr int64_t kElements = 2'000'000;
  const Fixture daemons;
  CheckAllOk(RunRanks(daemons, 4, {}, [](Worker& worker) -> Status {
    std::vector<std::vector<float>> weights(kTensors, std::vector<float>(kElements, 8));
    const std::vector<float> gradient(kElements, 4);
    std::vector<Tensor> tensors;
    tensors.reserve(kTensors);
    for (int i = 0; i < kTensors; ++i)
      tensors.push_back({std::to_string(i), {kElements}, weights[i]});
    RETURN_UNLESS_OK(worker.Declare(tensors, {Sgd{.learning_rate = 0.5, .weight_decay = 0.25}}));
    for (int step = 0; step < kTensors; ++step) {
      // Rank 1 leaves out tensor 0, and everybody tensor 4.
      const int i = (step + worker.rank()) % kTensors;
      worker.Pull(tensors[i].name, weights[i]);
      if (i != 4 && (i != 0 || worker.rank() != 1)) worker.Push(tensors[i].name, gradient);
    }
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    const auto all = [&](int i, float value) {
      return std::ranges::all_of(weights[i],
                                 [&](float each) { return std::abs(each - value) < 1e-5; });
    };
    RETURN_UNLESS_OK(Expect(all(0, 5.5), "a skipped push counts as zeros"));
    RETURN_UNLESS_OK(Expect(all(1, 5) && all(2, 5) && all(3, 5), "the order does not matter"));
    return Expect(all(4, 8), "a tensor that nobody pushed does not even decay");
  }));
}

TEST_CASE("Half-precision values near the largest finite one average without overflow") {
  const std::string routing = GENERATE("path-aware", "unicast");
  const Fixture daemons;
  CheckAllOk(RunRanks(daemons, 7, {.routing = routing}, [](Worker& worker) -> Status {
    const std::vector<uint16_t> largest16 = {0x7bff, 0xfbff, 0x7bfe};
    const std::vector<uint16_t> largest_bf16 = {0x7f7f, 0xff7f, 0x7f7e};
    std::vector<uint16_t> half = largest16;
    std::vector<uint16_t> brain = largest_bf16;
    RETURN_UNLESS_OK(
        worker.Declare({{.name = "half", .shape = {3}, .type = DataType::kFloat16},
                        {.name = "brain", .shape = {3}, .type = DataType::kBFloat16}}));
    worker.AllReduce("half", half);
    worker.AllReduce("brain", brain);
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    return Expect(half == largest16 && brain == largest_bf16,
                  "the mean of equal values is that value");
  }));
}

TEST_CASE("Broadcast and Store set a tensor's value, and AllReduce leaves it alone") {
  const Fixture daemons;
  CheckAllOk(RunRanks(daemons, 3, {}, [](Worker& worker) -> Status {
    std::array<float, 1> value = {static_cast<float>(10 + worker.rank())};
    RETURN_UNLESS_OK(worker.Declare({{"v", {1}}}));
    // A result can be waited for before the round has been ended.
    RETURN_UNLESS_OK(worker.Broadcast("v", value, 2).Wait());
    RETURN_UNLESS_OK(Expect(value[0] == 12, "the root's value arrives"));
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    value = {0};
    worker.AllReduce("v", value);
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    worker.Pull("v", value);
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    RETURN_UNLESS_OK(Expect(value[0] == 12, "the broadcast value is kept"));
    const std::array<float, 1> stored = {5};
    if (worker.rank() == 1) worker.Store("v", stored);
    worker.Pull("v", value);
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    return Expect(value[0] == 5, "the stored value is pulled");
  }));
}

TEST_CASE("A bad call is refused by name, shows in its round's handle, and harms nothing") {
  Daemons daemons;
  daemons.StartShard("ps0");
  std::vector<Status> refusals;
  std::array<float, 2> two = {1, 2};
  std::array<float, 3> three = {};
  CheckAllOk(RunRanks(daemons, 1, {}, [&](Worker& worker) -> Status {
    refusals.push_back(worker.Pull("w", two).Wait());
    refusals.push_back(worker.Declare({{"w", {2}}, {"w", {2}}}));
    refusals.push_back(worker.Declare({{"w", {2}, three}}));
    refusals.push_back(worker.Declare({{"w", {2}}}, {Sgd{.nesterov = true}}));
    RETURN_UNLESS_OK(worker.Declare({{"w", {2}}}, {Sgd{1}}));
    refusals.push_back(worker.Push("x", two).Wait());
    refusals.push_back(worker.Push("w", three).Wait());
    refusals.push_back(worker.Broadcast("w", two, 1).Wait());
    worker.Push("w", two);
    refusals.push_back(worker.Push("w", two).Wait());
    refusals.push_back(worker.SetLearningRate(0.5));
    refusals.push_back(worker.EndRound().Wait());
    worker.Pull("w", two);
    return worker.EndRound().Wait();
  }));
  const std::vector<std::string> expected = {
      "call Declare first",          "'w': it is declared twice",
      "the buffer has 12",           "Nesterov",
      "'x' was not declared",        "'w' has 8 bytes of float32",
      "root must be a rank below 1", "used in this round already",
      "cannot change in mid-round",  "'x' was not declared"};
  REQUIRE(refusals.size() == expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    CHECK(refusals[i].code() == Status::Code::kInvalidArgument);
    CHECK_THAT(refusals[i].message(), ContainsSubstring(expected[i]));
  }
  CHECK(two == std::array<float, 2>{-1, -2});
}

TEST_CASE("Workers that disagree within a round fail, with the tensor or setting named") {
  using Body = std::function<void(Worker&, Buffer)>;
  const auto [message, body] = GENERATE(table<std::string, Body>({
      {"tensor 'w' and rank",
       [](Worker& w, Buffer b) {
         w.rank() == 0 ? w.Push("w", {b.data, b.bytes}) : w.AllReduce("w", b);
       }},
      {"broadcasts tensor 'w' and rank",
       [](Worker& w, Buffer b) { w.Broadcast("w", b, w.rank()); }},
      {"no rank broadcast tensor 'w'",
       [](Worker& w, Buffer b) { w.Broadcast("w", b, 1 - w.rank()); }},
      {"another rank all-reduces tensor 'w' and rank 0 pulls it",
       [](Worker& w, Buffer b) { w.rank() == 0 ? w.Pull("w", b) : w.AllReduce("w", b); }},
      {"learning rate for group 0 is",
       [](Worker& w, Buffer b) {
         if (w.SetLearningRate(w.rank()).ok()) w.Push("w", {b.data, b.bytes});
       }},
  }));
  Fixture daemons;
  std::array<std::array<float, 2>, 2> buffers{};
  const std::vector<Status> statuses = RunRanks(daemons, 2, {}, [&](Worker& worker) -> Status {
    RETURN_UNLESS_OK(worker.Declare({{"w", {2}}}, {Sgd{}}));
    body(worker, buffers[worker.rank()]);
    return worker.EndRound().Wait();
  });
  for (const Status& status : statuses) CHECK_THAT(status.message(), ContainsSubstring(message));
  CHECK(Eventually([&] { return daemons.HoldsNothing(); }));
}

TEST_CASE("A rank that calls after another's broadcast has come is named with both calls") {
  using Body = std::function<void(Worker&, Buffer)>;
  const auto [message, body] = GENERATE(table<std::string, Body>({
      {"rank 0 broadcasts tensor 'w' and rank 2 all-reduces it",
       [](Worker& w, Buffer b) { w.AllReduce("w", b); }},
      {"rank 0 broadcasts tensor 'w' and rank 2 expects it from rank 1",
       [](Worker& w, Buffer b) { w.Broadcast("w", b, 1); }},
  }));
  Fixture daemons;
  std::array<std::array<float, 2>, 3> buffers{};
  std::latch has_come(1);
  const std::vector<Status> statuses = RunRanks(daemons, 3, {}, [&](Worker& worker) -> Status {
    const Status declared = worker.Declare({{"w", {2}}});
    if (worker.rank() == 2) {
      has_come.wait();
      body(worker, buffers[2]);
    } else {
      const Status received = worker.Broadcast("w", buffers[worker.rank()], 0).Wait();
      if (worker.rank() == 1) has_come.count_down();
      RETURN_UNLESS_OK(received);
    }
    RETURN_UNLESS_OK(declared);
    return worker.EndRound().Wait();
  });
  CHECK_THAT(statuses[2].message(), ContainsSubstring(message));
}

TEST_CASE("A wait that runs out names the rank that is missing") {
  const bool barrier = GENERATE(false, true);
  Daemons daemons;
  daemons.StartShard("ps0");
  std::latch others_failed(2);
  const std::vector<Status> statuses =
      RunRanks(daemons, 3, {.timeout_seconds = 3}, [&](Worker& worker) {
        std::array<float, 2> values{};
        Status status = worker.Declare({{"w", {2}}});
        if (worker.rank() == 1) {
          others_failed.wait();
          return worker.Barrier().Wait();
        }
        if (status.ok())
          status = (barrier ? worker.Barrier() : worker.AllReduce("w", values)).Wait();
        others_failed.count_down();
        return status;
      });
  for (const Status& status : statuses) {
    CHECK(status.code() == Status::Code::kTimeout);
    CHECK_THAT(status.message(), ContainsSubstring(": rank 1 (on w1) has "));
  }
}

TEST_CASE("A worker that leaves before the others is named, and one that leaves with them is not") {
  Fixture daemons;
  const std::vector<Status> statuses = RunRanks(daemons, 3, {}, [](Worker& worker) -> Status {
    std::array<float, 2> values{};
    RETURN_UNLESS_OK(worker.Declare({{"w", {2}}}));
    for (int round = 0; round < (worker.rank() == 2 ? 2 : 3); ++round) {
      worker.AllReduce("w", values);
      RETURN_UNLESS_OK(worker.EndRound().Wait());
    }
    return {};
  });
  CHECK(statuses[2].ok());
  CHECK_THAT(statuses[0].message(),
             ContainsSubstring("rank 2 (on w2) left the job after 2 rounds"));
  CHECK(statuses[1].message() == statuses[0].message());
}

TEST_CASE("The library installs no signal handler") {
  const auto handlers = [] {
    std::vector<sighandler_t> all;
    for (int signal = 1; signal < SIGRTMIN; ++signal) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  Daemons daemons;
  daemons.StartShard("ps0");
  const std::vector<sighandler_t> before = handlers();
  CheckAllOk(RunRanks(daemons, 1, {}, [&](Worker& worker) -> Status {
    RETURN_UNLESS_OK(worker.Declare({}));
    return Expect(handlers() == before, "the handlers are the same");
  }));
}

}  // namespace
}  // namespace banyan::testing
