#include "server/replica.h"

#include <catch2/catch_test_macros.hpp>
#include <cstring>

namespace banyan::server {
namespace {

// A shard of one tensor in two chunks, under SGD with a rate of 1.
struct ReplicaHarness final : Replica::Observer {
  static constexpr size_t kChunk = 64;

  ReplicaHarness() {
    replica.AwaitCatchUp({});
    Begin(net::CatchUpBefore(0), {});
    Complete();
  }

  void OnFreshRound() override {}

  void Begin(uint64_t wire_round, net::RoundIntent intent) {
    const net::RoundTerms terms{.optimizers = {{.learning_rate = 1}},
                                .intent = std::move(intent),
                                .share = 1,
                                .chunks = model::ChunkSizes::Fixed(4 * kChunk)};
    REQUIRE(
        replica
            .Apply(net::UpdateOf(net::UpdateKind::kBegin, wire_round, 0, pool.Copy(terms.Encode())))
            .ok());
  }
  void Complete() { REQUIRE(replica.Apply(net::UpdateOf(net::UpdateKind::kComplete, 0)).ok()); }
  void GiveUp(uint64_t round) {
    REQUIRE(replica.Apply(net::UpdateOf(net::UpdateKind::kGiveUp, round)).ok());
  }

  absl::Status Send(net::ChunkOp op, model::ChunkId id, float value = 0) {
    const std::vector<float> values(kChunk, value);
    net::Frame update = net::UpdateOf(net::UpdateKind::kChunk, 0, id);
    update.header.op = op;
    if (op != net::ChunkOp::kStepHeld)
      update.payload = pool.Copy({reinterpret_cast<const char*>(values.data()), 4 * kChunk});
    return replica.Apply(update);
  }

  void Average(uint64_t round, float mean) {
    Begin(net::WireRound(round), {.auxiliary = true});
    for (const model::ChunkId id : {0, 1}) REQUIRE(Send(net::ChunkOp::kMean, id, mean).ok());
    Complete();
  }

  void StepHeld(uint64_t round, float scale, std::initializer_list<model::ChunkId> chunks) {
    Begin(net::WireRound(round), {.scales = {scale}});
    for (const model::ChunkId id : chunks) REQUIRE(Send(net::ChunkOp::kStepHeld, id).ok());
    if (chunks.size() == 2) Complete();
  }

  absl::Status Write(const net::StateRequest& request, std::string_view data) {
    std::string bytes;
    net::AppendBytes(bytes, request);
    return replica.Apply(
        net::UpdateOf(net::UpdateKind::kWrite, 0, 0, pool.Copy(bytes.append(data))));
  }

  // The first element of each chunk.
  std::vector<float> Values() {
    std::vector<float> values(2);
    for (const size_t id : {0, 1})
      std::memcpy(&values[id], replica.store().Read(0, kValues, id * kChunk, 1).data(), 4);
    return values;
  }

  memory::BufferPool pool;
  compress::Encoder encoder;
  TurnBudget budget;
  Replica replica{{std::make_unique<BlockStore>(
                      BlockStore::Options{{.tensors = {{.name = "w", .shape = {2 * kChunk}}},
                                           .optimizers = {{}},
                                           .state_access = true},
                                          {1}})},
                  {pool, encoder, budget, [](const net::Frame& /*result*/) {}},
                  *this};
};

TEST_CASE("A step takes the mean that the shard holds, times its scale") {
  ReplicaHarness shard;
  shard.Average(0, 100);
  shard.Average(1, 8);
  CHECK(shard.replica.progress() == net::Progress{.steps = 0, .mid_step = true});
  shard.StepHeld(2, 0.5, {0, 1});
  CHECK(shard.Values() == std::vector<float>{-4, -4});
  CHECK(shard.replica.progress() == net::Progress{.steps = 1});
}

TEST_CASE("A step with a mean that the shard does not hold is an error") {
  ReplicaHarness shard;
  shard.Begin(net::WireRound(0), {.scales = {1}});
  CHECK(!shard.Send(net::ChunkOp::kStepHeld, 0).ok());
}

TEST_CASE("A step that was cut short is taken once, whatever rounds prepare it again") {
  ReplicaHarness shard;
  shard.Average(0, 1);
  SECTION("this shard has taken part of it") { shard.StepHeld(1, 1, {0}); }
  SECTION("this shard has taken all of it") { shard.StepHeld(1, 1, {0, 1}); }
  shard.GiveUp(1);
  CHECK(shard.replica.progress().steps == 0);
  shard.Average(1, 1);
  shard.Average(2, 1);
  CHECK(shard.replica.store().StepsBefore(0, 0) == 0);
  shard.StepHeld(3, 1, {0, 1});
  CHECK(shard.Values() == std::vector<float>{-1, -1});
  shard.Average(4, 1);
  shard.StepHeld(5, 1, {0, 1});
  CHECK(shard.Values() == std::vector<float>{-2, -2});
  CHECK(shard.replica.store().StepsBefore(0, 2) == 2);
}

TEST_CASE("After a worker has set the count of steps, the next step reaches every element") {
  ReplicaHarness shard;
  shard.Average(0, 1);
  shard.StepHeld(1, 1, {0});
  shard.GiveUp(1);
  shard.Average(1, 1);
  REQUIRE(
      shard.Write({.part = net::StatePart::kProgress, .writes = 1}, net::Progress().Encode()).ok());
  CHECK(!shard.replica.IsAt(2));  // No checkpoint may fall among a worker's writes.
  shard.Average(2, 1);
  CHECK(shard.replica.IsAt(3));
  shard.StepHeld(3, 1, {0, 1});
  CHECK(shard.Values() == std::vector<float>{-2, -1});
}

TEST_CASE("A write that does not fit the shard's state is refused") {
  ReplicaHarness shard;
  const net::StateRequest fitting{
      .part = net::StatePart::kFirstMoment, .writes = 1, .first = 126, .count = 2};
  const std::string data(8, '\0');
  CHECK(shard.Write(fitting, data).ok());
  CHECK(!shard.Write(fitting, data + data).ok());
  const auto refuses = [&](auto member, auto value) {
    net::StateRequest request = fitting;
    request.*member = value;
    return !shard.Write(request, data).ok();
  };
  CHECK(refuses(&net::StateRequest::first, uint64_t{127}));
  CHECK(refuses(&net::StateRequest::first, UINT64_MAX));
  CHECK(refuses(&net::StateRequest::owner, 1U));
  CHECK(refuses(&net::StateRequest::of_table, uint16_t{1}));
  CHECK(refuses(&net::StateRequest::part, net::StatePart::kValues));
  CHECK(refuses(&net::StateRequest::part, net::StatePart::kKeys));
}

}  // namespace
}  // namespace banyan::server
