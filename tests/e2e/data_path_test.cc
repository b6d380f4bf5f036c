// Which way chunks travel between real processes, and what moving them costs.
#include <malloc.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/support/ranks.h"

namespace {

std::atomic<uint64_t> allocations = 0;

}  // namespace

// Every way in which Banyan and Asio take memory.
void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }
extern "C" void* aligned_alloc(size_t alignment, size_t size) noexcept {
  ++allocations;
  return memalign(alignment, size);
}

namespace banyan::testing {
namespace {

bool MapsRings(const Process& process) {
  return absl::StrContains(ReadFile(absl::StrCat("/proc/", process.pid(), "/maps")),
                           "banyan-rings");
}

TEST_CASE("Shared memory joins processes on one node, and none under --transport tcp") {
  const std::string transport = GENERATE("auto", "tcp");
  Daemons daemons;
  const Process& shard = daemons.StartShard("ps0");
  std::vector<const Process*> workers;
  for (const char* node : {"a", "a", "b"}) {
    workers.push_back(&daemons.StartBench(
        static_cast<int>(workers.size()), 3,
        {"--node", node, "--transport", transport, "--rounds=100000", "--compute=0.01"}));
  }
  REQUIRE(Eventually([&] { return absl::StrContains(workers[0]->out(), R"("round": 2,)"); }));
  CHECK(MapsRings(*workers[0]) == (transport == "auto"));
  CHECK(MapsRings(*workers[1]) == (transport == "auto"));
  CHECK(!MapsRings(*workers[2]));
  CHECK(!MapsRings(shard));
}

TEST_CASE("Every element is right over several connections and engines, in every type") {
  const Arguments job = GENERATE(Arguments{"--transport=tcp", "--connections=5"}, Arguments{});
  const Arguments bench =
      GENERATE(Arguments{"--op=step", "--dtype=bfloat16", "--buckets=7"},
               Arguments{"--op=allreduce"}, Arguments{"--op=pull", "--dtype=float16"});
  Process run(Banyan(Arguments{"run", "-n", "3", "--shards=2"} + job + Arguments{"--"}) +
                  Banyan(Arguments{"worker", "bench", "--size=12MiB", "--rounds=3"} + bench),
              {{"BANYAN_IO_THREADS", "2"}});
  const int status = run.Wait();
  INFO(run.err());
  CHECK(status == 0);
  CHECK(absl::StrContains(run.out(), "every element verified"));
}

TEST_CASE("A sweep checks and prints each size, as nccl-tests does") {
  const Arguments bench = {"worker", "bench", "--size=3MiB", "--rounds=2"};
  Process run(Banyan({"run", "-n", "3", "--"}) + Banyan(bench + Arguments{"--min-size=8"}));
  REQUIRE(run.Wait() == 0);
  std::istringstream lines(run.out());
  uint64_t due = 8;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('#')) continue;
    uint64_t bytes = 0;
    uint64_t count = 0;
    double microseconds = 0;
    double algorithm = 0;
    double bus = 0;
    std::string type;
    std::string check;
    std::istringstream(line) >> bytes >> count >> type >> microseconds >> algorithm >> bus >> check;
    CAPTURE(line);
    CHECK((bytes == std::exchange(due, 2 * due) && count == bytes / 4 && check == "right"));
    CHECK(std::abs(algorithm - static_cast<double>(bytes) / microseconds / 1e3) < 0.01);
    CHECK(std::abs(bus - algorithm * 4 / 3) < 0.01);
  }
  CHECK(due == 4 << 20);

  Process refused(Banyan(bench + Arguments{"--min-size=4MiB"}));
  CHECK(refused.Wait() == 2);
  CHECK(absl::StrContains(refused.err(), "at most --size"));
}

TEST_CASE("Workers that sum and forward for each other allocate nothing for each chunk") {
  constexpr int64_t kElements = 8 << 20;
  constexpr int64_t kChunks = kElements / 1024;
  Daemons daemons;
  daemons.StartShard("ps0");
  uint64_t fewest = UINT64_MAX;
  CheckAllOk(RunRanks(daemons, 4, {.chunk_size = "4KiB"}, [&](Worker& worker) -> Status {
    std::vector<float> values(kElements);
    RETURN_UNLESS_OK(worker.Declare({{"w", {kElements}}}));
    for (int round = 0; round < 5; ++round) {
      const uint64_t before = allocations;
      worker.AllReduce("w", values);
      RETURN_UNLESS_OK(worker.EndRound().Wait());
      if (worker.rank() == 0) fewest = std::min(fewest, allocations - before);
    }
    return {};
  }));
  CHECK(daemons.Status()["ended_jobs"][0]["trees"][0]["depth"] > 1);
  // All four workers together, each of which handles every chunk twice or more.
  CHECK(fewest < kChunks / 10);
}

}  // namespace
}  // namespace banyan::testing
