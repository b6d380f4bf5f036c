#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "server/aggregator.h"
#include "server/chunk_sizer.h"
#include "server/round_lead.h"

namespace banyan::server {
namespace {

// One shard of three workers, with a tensor of two chunks.
struct ShardHarness final : Replica::Observer, Aggregator::Outlet {
  ShardHarness() {
    replica.AwaitCatchUp({});
    trees.OnPlan(1, 1);
    aggregator.SetTrees({0});
    const net::RoundTerms terms{
        .optimizers = {{.learning_rate = 1}}, .share = 1, .chunks = model::ChunkSizes::Fixed(256)};
    for (const uint64_t round : {net::CatchUpBefore(0), net::WireRound(0)}) {
      REQUIRE(
          Apply(net::UpdateOf(net::UpdateKind::kBegin, round, 0, pool.Copy(terms.Encode()))).ok());
      aggregator.Start(round, {});
    }
  }

  absl::Status Apply(net::Frame update) override { return replica.Apply(update); }
  absl::Status AfterUpdates(GpuOptimizer::Then then) override { return then(); }
  absl::Status Finish(uint32_t /*tree*/, net::Frame /*finish*/) override {
    return absl::OkStatus();
  }
  void OnFreshRound() override {}

  absl::Status Push(model::ChunkId id, const net::IndexSet& ranks, float value, size_t count = 64) {
    const std::vector<float> values(count, value);
    return aggregator.OnUp(
        0, {{.type = net::FrameType::kUp, .value = id, .reduction = net::Reduction::kMean},
            ranks,
            pool.Copy({reinterpret_cast<const char*>(values.data()), 4 * count})});
  }

  memory::BufferPool pool;
  compress::Encoder encoder;
  TurnBudget budget;
  std::vector<float> sent;  // The first element of each chunk.
  Workspace work{pool, encoder, budget, [this](const net::Frame& result) {
                   std::memcpy(&sent.emplace_back(), result.payload.data(), 4);
                 }};
  Replica replica{{std::make_unique<BlockStore>(
                      BlockStore::Options{{{{.name = "w", .shape = {128}}}, {{}}}, {1}})},
                  work,
                  *this};
  ShardTrees trees{JobId{1}, 0, {.size = 3}, net::IndexSet::Range(0, 3)};
  Aggregator aggregator{replica, trees, false, work, *this};
};

TEST_CASE("A chunk is stepped and sent as soon as it is complete, before later ones have come") {
  ShardHarness shard;
  REQUIRE(shard.Push(0, net::IndexSet::Range(0, 2), 3).ok());
  CHECK(shard.sent.empty());
  REQUIRE(shard.Push(0, net::IndexSet::Of(2), 6).ok());
  CHECK(shard.sent == std::vector<float>{-4});
}

TEST_CASE("A shard counts nobody twice, whatever the trees send it") {
  ShardHarness shard;
  REQUIRE(shard.Push(0, net::IndexSet::Range(0, 2), 3).ok());
  CHECK(!shard.Push(0, net::IndexSet::Range(1, 3), 100).ok());
  CHECK(!shard.Push(0, net::IndexSet::Of(2), 100, 63).ok());
  CHECK(!shard.Push(2, net::IndexSet::Of(2), 100).ok());
  REQUIRE(shard.Push(0, net::IndexSet::Of(2), 6).ok());
  CHECK(!shard.Push(0, net::IndexSet::Range(0, 3), 100).ok());
  CHECK(shard.sent == std::vector<float>{-4});
}

TEST_CASE("An end that completes every chunk has them stepped over several turns") {
  ShardHarness shard;
  shard.budget = TurnBudget(1, nullptr);
  for (const model::ChunkId id : {0, 1})
    REQUIRE(shard.Push(id, net::IndexSet::Range(0, 2), 3).ok());
  REQUIRE(shard.aggregator.OnEnd(0, {{.type = net::FrameType::kEnd}, net::IndexSet::Of(2)}).ok());
  for (const size_t turns : {1, 2}) {
    shard.budget.BeginTurn();
    REQUIRE(shard.aggregator.Advance().ok());
    CHECK(shard.sent == std::vector<float>(turns, -2));
  }
}

struct LeadHarness {
  // Moves the clock a millisecond at a time. A reservation is granted a millisecond after it is
  // asked.
  std::string Run(int milliseconds) {
    for (; milliseconds > 0; --milliseconds) {
      now += absl::Milliseconds(1);
      if (asked) lead.OnGrant(*std::exchange(asked, std::nullopt), now);
      lead.Advance(now);
    }
    return std::exchange(log, "");
  }

  void OnMessage(const proto::ClientMessage& message) {
    if (!message.has_reserve())
      return absl::StrAppend(&log, message.has_renew() ? "renew " : "release ");
    log += message.reserve().widen()    ? "widen "
           : message.reserve().upward() ? "reserve "
                                        : "reserve-down ";
    asked.emplace().set_request(message.reserve().request());
    asked->set_lease_ms(4000);
  }

  absl::Time now;
  std::string log;
  std::optional<proto::Grant> asked;
  RoundLead lead{proto::Membership(),
                 [this](const proto::ClientMessage& message) { OnMessage(message); },
                 [this](uint64_t round, const net::RoundTerms&) {
                   absl::StrAppend(&log, "start", round, " ");
                 }};
};

TEST_CASE("A round is reserved before it starts, renewed while it runs, and released after") {
  LeadHarness job;
  CHECK(job.Run(10).empty());
  job.lead.OnBegin(0, {.upward = false});
  CHECK(job.Run(10) == "reserve-down start0 ");
  job.lead.OnBegin(0, {.upward = true});
  CHECK(job.Run(2500) == "widen start0 renew renew ");
  job.lead.OnBegin(1, {});
  CHECK(job.Run(10).empty());
  job.lead.OnDone(1);
  CHECK(job.Run(10) == "release reserve start1 ");
  job.lead.OnDone(2);
  CHECK(job.Run(5000) == "release ");
}

TEST_CASE(
    "A steady job has its grant ready in time, and gives it back if the round does not come") {
  LeadHarness job;
  for (uint64_t round = 0; round < 4; ++round) {
    job.lead.OnBegin(round, {});
    job.Run(10);
    job.lead.OnDone(round + 1);
    job.Run(round < 3 ? 100 : 95);
  }
  CHECK(job.Run(5) == "reserve ");
  SECTION("it comes") {
    job.lead.OnBegin(4, {});
    CHECK(job.Run(1) == "start4 ");
  }
  SECTION("it does not") { CHECK(job.Run(5) == "release "); }
}

TEST_CASE("A grant that is cut in mid-round goes out again") {
  LeadHarness job;
  job.lead.OnBegin(0, {});
  CHECK(job.Run(10) == "reserve start0 ");
  job.asked.emplace().set_request(1);
  job.asked->set_lease_ms(4000);
  CHECK(job.Run(10) == "start0 ");
}

struct Stage {
  net::StageCost cost;
  uint32_t streams = 2;
};

model::ChunkSizes Choose(const Pipeline& pipeline, const std::vector<Stage>& stages,
                         double share = 1) {
  ChunkSizer sizer;
  sizer.SetPipeline(pipeline);
  net::PathCost path;
  for (const Stage& stage : stages) path.AddStage(stage.cost, stage.streams);
  sizer.SetCost(path);
  return sizer.Choose(share, false);
}

// Store and forward over `hops` links of `rate`, behind a sender that is paced to `share` of it. As
// in the sizer's objective, half of a node's processor time is added.
double PipelineSeconds(const model::ChunkSizes& sizes, const Pipeline& pipeline, double share,
                       net::LinearCost cost) {
  std::vector<double> free_at(pipeline.depth);
  double paced_at = 0;
  double processor = 0;
  for (uint64_t done = 0; done < pipeline.bytes;) {
    const auto bytes =
        std::min<uint64_t>(sizes.At(done, pipeline.bytes - done), pipeline.bytes - done);
    const double wire = absl::ToDoubleSeconds(pipeline.rate->TimeFor(static_cast<double>(bytes)));
    double ready = std::exchange(paced_at, paced_at + wire / share);
    for (double& hop : free_at) {
      ready = hop = std::max(ready, hop) + std::max(wire, cost.For(static_cast<double>(bytes)));
    }
    processor += cost.For(static_cast<double>(bytes));
    done += bytes;
  }
  // A large last chunk must not win by running ahead of the grant.
  return std::max(free_at.back(), paced_at) + processor / 2;
}

TEST_CASE("In a model pipeline, chosen sizes come within 5% or 0.1 ms of the best fixed size") {
  for (const double gbps : {0.2, 10.0, 100.0}) {
    for (const double share : {1.0, 0.25}) {
      for (const uint32_t depth : {2, 4, 16}) {
        for (uint64_t bytes = 64 * kKiB; bytes <= 64 * kMiB; bytes *= 4) {
          CAPTURE(gbps, share, depth, bytes);
          const Pipeline pipeline{bytes, 1, Rate::Gbps(gbps), depth, 2 * kMiB};
          const net::StageCost cost = {.frame = {5e-6F, 0.02e-9F}};
          const auto seconds = [&](const model::ChunkSizes& sizes) {
            return PipelineSeconds(sizes, pipeline, share,
                                   {2 * cost.frame.each, 2 * cost.frame.per_byte});
          };
          double best = INFINITY;
          for (uint32_t size = 4 * kKiB; size <= 512 * kKiB; size *= 2) {
            best = std::min(best, seconds(model::ChunkSizes::Fixed(size)));
          }
          const model::ChunkSizes chosen =
              Choose(pipeline, std::vector(depth + 1, Stage{cost}), share);
          CHECK(seconds(chosen) <= std::max(1.05 * best, best + 1e-4));
        }
      }
    }
  }
}

TEST_CASE("Chunks shrink where they wait behind other trees', or their cost is shared by shards") {
  const Stage crowded{{.frame = {50e-6F, 0.3e-9F}, .crowding = 4}};
  const auto largest = [&](double turns, double duty) {
    const Pipeline pipeline{16 * kMiB, 0.125, Rate::Mbps(200), 1, 2 * kMiB, turns, duty};
    return Choose(pipeline, {crowded, {crowded.cost, 8}}).max_bytes;
  };
  CHECK(largest(64, 0.125) < largest(8, 0.125));
  CHECK(largest(8, 0.125) < largest(8, 1));
  // It is 64 KiB, cut to fit one of the kernel's packets.
  CHECK(largest(8, 0.125) == 56 * kKiB);
}

TEST_CASE("Chunks follow the measured costs, and are unequal where one stage is the slowest") {
  const Pipeline pipeline{.bytes = 16 * kMiB, .depth = 4, .window_bytes = 2 * kMiB};
  const Stage cheap{{.frame = {0.5e-6F, 0.3e-9F}}};
  const Stage dear{{.frame = {50e-6F, 0.3e-9F}}};
  CHECK(Choose(pipeline, std::vector(5, cheap)).edge_bytes * 4 <=
        Choose(pipeline, std::vector(5, dear)).edge_bytes);
  const model::ChunkSizes fan_out =
      Choose(pipeline, {cheap, cheap, cheap, cheap, {cheap.cost, 32}});
  CHECK(fan_out.edge_bytes * 4 <= fan_out.max_bytes);
  Pipeline narrow = pipeline;
  narrow.window_bytes = 1024;
  CHECK(Choose(narrow, std::vector(5, dear)) == model::ChunkSizes::Fixed(256));
}

}  // namespace
}  // namespace banyan::server
