// Faults and checkpoints, where state lies on GPUs.
#include <catch2/generators/catch_generators.hpp>
#include <csignal>

#include "tests/gpu/support.h"
#include "tests/support/small_training.h"

namespace banyan::testing {
namespace {

TEST_CASE("A shard on a GPU hands its state to a standby, and to a checkpoint") {
  Gpu();
  const bool standby = GENERATE(false, true);
  const auto train = [&](const std::string& device, bool strike) {
    Daemons daemons;
    Arguments flags = {"--device", device};
    if (!standby) flags = flags + Arguments{"--checkpoint-dir", ScratchPath("checkpoints")};
    const Process& shard = daemons.StartShard("ps0", flags);
    SmallTraining training;
    training.pauses = {3};
    training.after_round = [&](Worker& worker) {
      if (!strike || worker.round() != 3 || training.starts.size() > 1) return Status();
      daemons.StartShard("ps1", flags);
      return standby ? Expect(daemons.AwaitStandby(), "the standby has its copy")
                     : worker.Checkpoint().Wait();
    };
    training.in_round = [&](Worker& worker) {
      if (worker.round() == 5 && std::exchange(strike, false)) shard.Signal(SIGKILL);
    };
    SmallTraining::Weights weights = training.Run(daemons, 8);
    INFO(training.errors << daemons.scheduler().err());
    CHECK(training.errors.empty());
    return weights;
  };
  CHECK(train("cuda", true) == train("cpu", false));
}

TEST_CASE("Workers on GPUs repair a round when one of them dies, and take it back") {
  Gpu();
  const Arguments flags = {GENERATE("--op=allreduce", "--op=step", "--compression=topk:0.1"),
                           "--device=cuda", "--size=512KiB", "--min-workers=2", "--rounds=1000000"};
  Daemons daemons;
  daemons.StartShard("ps0");
  const Process& survivor = daemons.StartBench(0, 3, flags);
  daemons.StartBench(1, 3, flags);
  for (int life = 0; life < 2; ++life) {
    Process& victim = daemons.StartBench(2, 3, flags);
    REQUIRE(GoesOn(victim, 2));
    victim.Signal(SIGKILL);
    victim.Wait();
    REQUIRE(GoesOn(survivor, 2));
  }
}

TEST_CASE("Relaxed rounds and a move work on GPUs") {
  Gpu();
  const Arguments flags = {GENERATE("--staleness=2", "--quorum=1"), "--op=step", "--device=cuda",
                           "--size=256KiB", "--rounds=1000000"};
  Daemons daemons;
  daemons.StartShard("ps0", {"--device=cuda"});
  const Process& fast = daemons.StartBench(0, 2, flags);
  const Process& slow = daemons.StartBench(1, 2, flags + Arguments{"--compute=0.05"});
  REQUIRE(GoesOn(slow, 2));
  daemons.StartShard("ps1", {"--device=cuda"});
  REQUIRE(Eventually([&] { return daemons.Start({"reshard", "--to=2"}).Wait() == 0; }));
  CHECK(GoesOn(slow, 2));
  CHECK(GoesOn(fast, 2));
}

}  // namespace
}  // namespace banyan::testing
