#include <catch2/catch_test_macros.hpp>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "server/aggregator.h"
#include "server/round_lead.h"

namespace banyan {
namespace {

// One shard of three workers, with a tensor of two chunks.
struct ShardHarness {
  ShardHarness() {
    aggregator.SetTrees({Rate::Gbps(1)});
    REQUIRE(aggregator.StartRound(0, {.learning_rates = {1}, .chunk_bytes = 256}).ok());
  }

  absl::Status Push(ChunkId id, const IndexSet& ranks, float value, size_t count = 64) {
    const std::vector<float> values(count, value);
    return aggregator.OnUp(0,
                           {{.type = FrameType::kUp, .value = id},
                            ranks,
                            pool.Copy({reinterpret_cast<const char*>(values.data()), 4 * count})});
  }

  BufferPool pool;
  std::vector<float> sent;  // The first element of each chunk.
  Aggregator aggregator{
      {.model = {{{.name = "w", .shape = {128}}}, {{}}}, .shares = {1}, .workers = 3},
      pool,
      [this](uint32_t /*tree*/, const Frame& frame) {
        if (frame.carries_tensor()) std::memcpy(&sent.emplace_back(), frame.payload.data(), 4);
      }};
};

TEST_CASE("A chunk is stepped and sent as soon as it is complete, before later ones have come") {
  ShardHarness shard;
  REQUIRE(shard.Push(0, IndexSet::Range(0, 2), 3).ok());
  CHECK(shard.sent.empty());
  REQUIRE(shard.Push(0, IndexSet::Of(2), 6).ok());
  CHECK(shard.sent == std::vector<float>{-4});
}

TEST_CASE("A shard counts nobody twice, whatever the trees send it") {
  ShardHarness shard;
  REQUIRE(shard.Push(0, IndexSet::Range(0, 2), 3).ok());
  CHECK(!shard.Push(0, IndexSet::Range(1, 3), 100).ok());
  CHECK(!shard.Push(0, IndexSet::Of(2), 100, 63).ok());
  CHECK(!shard.Push(2, IndexSet::Of(2), 100).ok());
  REQUIRE(shard.Push(0, IndexSet::Of(2), 6).ok());
  CHECK(!shard.Push(0, IndexSet::Range(0, 3), 100).ok());
  CHECK(shard.sent == std::vector<float>{-4});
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
  RoundLead lead{
      [this](const proto::ClientMessage& message) { OnMessage(message); },
      [this](uint64_t round, const RoundTerms&) { absl::StrAppend(&log, "start", round, " "); }};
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

}  // namespace
}  // namespace banyan
