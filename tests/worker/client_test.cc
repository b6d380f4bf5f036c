// Many threads on one worker, and many engines in each process. ThreadSanitizer runs this too.
#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <functional>
#include <latch>
#include <numeric>
#include <utility>

#include "tests/worker/inner_cluster.h"

namespace banyan::testing {
namespace {

constexpr int kThreads = 3;
constexpr int64_t kSize = 30'000;

void OnThreads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

std::string NameOf(int tensor) { return "t" + std::to_string(tensor); }

// A tensor for each thread, and a table.
struct Program {
  Program(const Options& options, bool local) : worker(Worker::Join(options)) {
    std::vector<Tensor> tensors;
    tensors.reserve(kThreads);
    for (int index = 0; index < kThreads; ++index) {
      tensors.push_back({NameOf(index), {kSize}, weights[index]});
      tensors.back().local = local;
    }
    status = worker.ok() ? worker->Declare(tensors, {Sgd{1}}, {{"rows", 1}}) : worker.status();
  }

  std::vector<std::vector<float>> weights = std::vector(kThreads, std::vector<float>(kSize));
  Result<Worker> worker;
  Status status;
};

TEST_CASE("Threads make a round's calls side by side, while another asks how far it has come") {
  const bool local = GENERATE(false, true);
  constexpr int kRounds = 20;
  const InnerCluster cluster;
  std::atomic<int> wrong = 0;
  OnThreads(2, [&](int rank) {
    Program program(InnerCluster::OptionsFor(rank, 2), local);
    if (!program.status.ok()) return void(++wrong);
    Worker& worker = *program.worker;
    const std::jthread watcher([&](const std::stop_token& stop) {
      for (uint64_t seen = 0; !stop.stop_requested(); std::this_thread::yield()) {
        const uint64_t version = worker.version();
        wrong += version < std::exchange(seen, version) || worker.round() < version ||
                 worker.attendance().throughout.size() != 2;
      }
    });
    const std::vector<float> gradient(kSize, static_cast<float>(2 * rank));
    std::vector<uint64_t> keys(kSize);
    std::iota(keys.begin(), keys.end(), 0);
    for (int round = 1; round <= kRounds; ++round) {
      const std::vector<float> due(kSize, static_cast<float>(-round));
      OnThreads(kThreads, [&](int index) {
        std::vector<float>& weights = program.weights[index];
        if (index == 0) worker.PushRows("rows", keys, gradient);
        if (local) {
          for (float& weight : weights) weight -= gradient[0];
        } else {
          worker.Push(NameOf(index), gradient);
        }
        const Status status =
            (local ? worker.Merge(NameOf(index), weights) : worker.Pull(NameOf(index), weights))
                .Wait();
        wrong += !status.ok() || weights != due;
      });
      wrong += !worker.EndRound().Wait().ok();
      OnThreads(kThreads, [&](int /*index*/) {
        std::vector<float> rows(kSize);
        wrong += !worker.Lookup("rows", keys, rows).Wait().ok() || rows != due;
      });
    }
    wrong += !worker.Close().ok();
  });
  CHECK(wrong == 0);
}

// Three workers step a large tensor and a small one, and all-reduce a third. Returns the bytes that
// each ends with, or an error.
std::vector<std::string> Train(int engines, const std::string& compression, bool standby) {
  constexpr int64_t kLarge = 1'100'000;
  constexpr int kRounds = 4;
  InnerCluster cluster(engines, standby);
  std::vector<std::string> results(3);
  OnThreads(3, [&](int rank) {
    Options options = InnerCluster::OptionsFor(rank, 3);
    options.io_threads = engines;
    options.compression = compression;
    options.deterministic = true;
    Result<Worker> worker = Worker::Join(options);
    std::vector<float> large(kLarge, 1);
    std::vector<float> small(7, 1);
    std::vector<float> mean(kSize);
    Status status =
        worker.ok()
            ? worker->Declare(
                  {{"large", {kLarge}, large}, {"small", {7}, small}, {"mean", {kSize}}}, {AdamW{}})
            : worker.status();
    std::vector<float> gradient(kLarge);
    for (int round = 0; round < kRounds && status.ok(); ++round) {
      for (size_t index = 0; index < gradient.size(); ++index)
        gradient[index] = static_cast<float>((index * (rank + 2) + round) % 101) - 50;
      std::copy_n(gradient.begin(), kSize, mean.begin());
      const std::vector<float> short_gradient(gradient.begin(), gradient.begin() + 7);
      worker->Push("large", gradient);
      worker->Push("small", short_gradient);
      worker->AllReduce("mean", mean);
      worker->Pull("large", large);
      worker->Pull("small", small);
      if (standby && rank == 0 && round == 2) cluster.StopShard();
      status = worker->EndRound().Wait();
    }
    if (status.ok()) status = worker->Close();
    results[rank] = status.message();
    for (const std::vector<float>* values : {&large, &small, &mean})
      results[rank].append(reinterpret_cast<const char*>(values->data()), 4 * values->size());
  });
  return results;
}

TEST_CASE("Four engines in each process give the same bits as one") {
  const auto [compression, standby] = GENERATE(table<std::string, bool>(
      {{"none", false}, {"topk:0.1", false}, {"int8", false}, {"none", true}}));
  CAPTURE(compression, standby);
  const std::vector<std::string> expected = Train(1, compression, false);
  REQUIRE(expected[0].size() == 4 * (1'100'000 + 7 + kSize));
  CHECK((Train(4, compression, standby) == std::vector(3, expected[0])));
}

TEST_CASE("Calls that race with the worker's end all complete") {
  const bool closes = GENERATE(false, true);
  for (int turn = 0; turn < 5; ++turn) {
    InnerCluster cluster;
    Program program(InnerCluster::OptionsFor(0, 1), false);
    REQUIRE(program.status.ok());
    Worker& worker = *program.worker;
    std::latch running(kThreads);
    std::atomic<int> explained = 0;
    OnThreads(kThreads + 1, [&](int index) {
      if (index == kThreads) {
        running.wait();
        return closes ? void(worker.Close()) : cluster.StopShard();
      }
      Status status;
      for (int calls = 0; status.ok(); ++calls) {
        if (calls == turn) running.count_down();
        std::vector<float> row(1);
        const std::vector<uint64_t> key = {7};
        if (index == 0) worker.Pull(NameOf(0), program.weights[0]);
        status = (index == 0 ? worker.EndRound() : worker.Lookup("rows", key, row)).Wait();
      }
      explained += !status.message().empty();
    });
    CHECK(explained == kThreads);
  }
}

}  // namespace
}  // namespace banyan::testing
