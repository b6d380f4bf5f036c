// The network of a fault scenario, and what kind of job its seed gives.
#pragma once

#include <array>
#include <string_view>

#include "net/control/registration.h"
#include "tests/sim/cluster.h"
#include "tests/sim/faults/fault_scenario.h"

namespace banyan::sim {

inline constexpr std::string_view kTopology = R"(
switches: ['spine[0-1]', 'leaf[0-1]']
hosts: ['w[0-4]', 'ps[0-3]']
relays: ['spine[0-1]', 'leaf[0-1]']
links:
  - {between: ['leaf[0-1]', 'spine[0-1]'], rate: 1Gbps}
  - {between: ['w[0-1],ps0,ps2', leaf0], rate: 1Gbps}
  - {between: ['w[2-4],ps1,ps3', leaf1], rate: 1Gbps}
)";
inline constexpr uint32_t kWorkerNodes = 5;
inline constexpr uint32_t kServerNodes = 4;

struct Shape {
  explicit Shape(uint64_t seed) {
    Timeline rng(~seed);
    engines = std::array{1, 2, 4, 0, 1}[seed / kSeedsForEngines % 5];
    grants_stand = seed >= kSeedsForEngines && seed % 4 != 1;
    seed %= kSeedsForEngines;
    const uint32_t workers = 2 + rng.Below(kWorkerNodes - 1);
    options = OptionsFor(workers, 1 + rng.Below(3));
    Set(options, "min-workers", rng.OneIn(2) ? workers : 1 + rng.Below(workers - 1));
    Set(options, "deterministic", rng.OneIn(5));
    Set(options, "routing",
        std::array{"path-aware", "path-aware", "random", "unicast"}[rng.Below(4)]);
    Set(options, "chunk-size", 256 << rng.Below(3));
    if (rng.OneIn(6)) {
      Set(options, "compression",
          std::array{"lossless", "int8", "topk:0.1", "topk:0.1"}[rng.Below(4)]);
      if (options.compression() == "topk:0.1" && rng.OneIn(2)) Set(options, "feedback", "ef21");
      Set(options, "chunk-size", 2048);
    }
    topology = !rng.OneIn(4);
    standbys = rng.OneIn(2) ? options.shards() : 0;
    checkpoints = rng.OneIn(2);
    multicasts = seed >= kFirstMulticastSeed;
    topology |= multicasts;
    if (seed >= kFirstRelaxedSeed && (!multicasts || seed % 2 == 1)) Relax(rng);
    merges = seed >= kFirstRelaxedSeed && options.staleness() == 0 &&
             !options.carries_late_gradients() && rng.OneIn(3);
    reads_state = !options.may_skip_workers() && rng.OneIn(2);
  }

  void Relax(Timeline& rng) {
    reshards = rng.OneIn(2);
    weighted = rng.OneIn(3);
    const uint64_t mode = rng.Below(6);
    tables = mode <= 1;
    if (tables) return;
    Set(options, "deterministic", false);
    tables = rng.OneIn(4);
    if (mode == 2) return Set(options, "staleness", 1 + rng.Below(3));
    Set(options, "asynchronous", mode == 3);
    if (mode == 4) Set(options, "quorum", 1 + rng.Below(options.workers() - 1));
    if (mode == 5) Set(options, "deadline", rng.OneIn(2) ? 0.002 : 0.5);
    if (mode > 3 && rng.OneIn(2)) Set(options, "late", "carry");
    Set(options, "min-workers", std::max(options.quorum(), 1U));
    steps_only = !tables && !rng.OneIn(4);
  }

  bool compresses() const { return options.compression() != "none"; }
  bool relaxed() const { return options.may_skip_workers() || options.staleness() > 0; }
  bool elastic() const { return options.min_workers() < options.workers(); }

  net::JobOptions options;
  size_t engines;  // It is 0 where each process draws its own number.
  bool grants_stand;
  bool topology;
  uint32_t standbys;
  bool checkpoints;
  bool multicasts;
  bool reshards = false;
  bool weighted = false;
  bool tables = false;
  bool merges = false;  // Workers take local steps.
  bool reads_state = false;
  bool steps_only = false;  // Which is what lets a worker follow by unicast.
};

}  // namespace banyan::sim
