// A relay's engine, with frames fed in and read out.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstring>
#include <map>

#include <catch2/generators/catch_generators.hpp>
#include "absl/strings/str_cat.h"
#include "net/engine/engine.h"
#include "net/wire/round_terms.h"
#include "tests/support/bare_relay.h"

namespace banyan::net {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr MemberId kRelay{7};
constexpr ConnectionId kParent{100};
// They are in the order in which the relay dials them. The first has rank 0 below it, the second
// ranks 1-3.
constexpr ConnectionId kSmall{1};
constexpr ConnectionId kLarge{2};
constexpr size_t kChunkBytes = 256;

std::vector<TreePart> Parts(uint64_t epoch = 1) {
  const TreePart relay{
      .key = {{JobId{1}}, epoch},
      .member = kRelay,
      .label = "relay",
      .parent_label = "shard",
      .children = {{{"a:1"}, "small", IndexSet::Of(0)}, {{"b:1"}, "large", IndexSet::Range(1, 4)}},
      .rate = Rate::Mbps(1),
      .paced = false,
      .window_bytes = 4 * kChunkBytes,
      .patience = absl::Seconds(1)};
  return {relay, {}, {}};
}

class Harness final : Transport {
 public:
  void Open(const std::string& opening, uint32_t stream = 0) {
    Feed(kParent, {{.type = FrameType::kOpen, .stream = stream}, {}, pool_.Copy(opening)});
  }
  void OpenAndStart(const std::vector<TreePart>& parts = Parts()) {
    Open(SignTree(parts, key));
    Start(false);
    sent.clear();
  }
  void Start(bool repeats) {
    const RoundTerms terms{
        .share = 1, .chunks = model::ChunkSizes::Fixed(kChunkBytes), .repeats = repeats};
    Feed(kParent, {{.type = FrameType::kStart, .round = round}, {}, pool_.Copy(terms.Encode())});
  }

  void Feed(ConnectionId from, Frame frame) {
    if (from == kLarge) frame.header.stream = 1;
    engine.OnFrame(from, std::move(frame));
    Wait(absl::ZeroDuration());
  }
  void Wait(absl::Duration time) { engine.Poll(now_ += time); }

  void Chunk(ConnectionId from, model::ChunkId id, float value, uint8_t lane = 0) {
    const std::vector<float> values(kChunkBytes / sizeof(float), value);
    Feed(from, {{.type = from == kParent ? FrameType::kDown : FrameType::kUp,
                 .round = round,
                 .value = id,
                 .lane = lane,
                 .ahead = ahead,
                 .reduction = from == kParent ? Reduction::kNone : Reduction::kMean},
                from == kParent ? IndexSet() : RanksOf(from),
                pool_.Copy({reinterpret_cast<const char*>(values.data()), kChunkBytes})});
  }
  void End(ConnectionId from) { Feed(from, {{.type = FrameType::kEnd}, RanksOf(from), {}}); }
  void Done(ConnectionId from, const PathCost& cost) {
    Feed(from,
         {{.type = FrameType::kDone, .round = 1}, {}, pool_.Copy(RoundReport{cost}.Encoded())});
  }

  // "chunk 0 of ranks 0-3 is 7; ", for each chunk sent there since the last call.
  std::string Chunks(ConnectionId to) {
    std::string text;
    for (const Frame& frame : std::exchange(sent[to], {})) {
      if (!frame.carries_tensor()) continue;
      float value = 0;
      if (!frame.payload.empty()) std::memcpy(&value, frame.payload.data(), sizeof value);
      absl::StrAppend(&text, "chunk ", frame.header.value,
                      frame.ranks.empty() ? "" : " of " + frame.ranks.Describe("rank"), " is ",
                      value, "; ");
    }
    return text;
  }
  std::string Farewell(ConnectionId to) {
    REQUIRE(!sent[to].empty());
    REQUIRE(sent[to].back().header.type == FrameType::kClose);
    return std::string(sent[to].back().payload.view());
  }

 private:
  static IndexSet RanksOf(ConnectionId child) {
    return child == kSmall ? IndexSet::Of(0) : IndexSet::Range(1, 4);
  }

  void Observe(Observer& /*observer*/) override {}
  ConnectionId Dial(const DialTarget& target, absl::Duration /*timeout*/) override {
    dialed.push_back(target.address);
    return ConnectionId{dialed.size()};
  }
  void Send(ConnectionId connection, Frame frame) override {
    if (frame.header.type != FrameType::kBeat) sent[connection].push_back(std::move(frame));
  }
  void Close(ConnectionId /*connection*/) override {}
  void Abort(ConnectionId /*connection*/) override {}
  StageCost MeasuredCost() const override { return {.frame = {1, 0.5F}}; }

  testing::StrictObserver observer_;
  memory::BufferPool pool_;
  absl::Time now_;

 public:
  Harness() { engine.set_member(kRelay); }

  const ClusterKey key{"secret"};
  uint64_t round = 0;  // Its chunks have these two.
  uint8_t ahead = 0;
  std::vector<std::string> dialed;
  std::map<ConnectionId, std::vector<Frame>> sent;
  Engines engines{{{*this, pool_}}, nullptr, key, observer_};
  Engine& engine = engines.home();
  testing::BareRelay client{engine};
};

TEST_CASE("Chunks that are sent ahead wait for the terms, and count only if those repeat") {
  const bool repeats = GENERATE(true, false);
  Harness relay;
  relay.OpenAndStart();
  relay.End(kSmall);
  relay.End(kLarge);
  relay.round = 2;
  relay.ahead = 1;
  for (model::ChunkId id = 0; id < 4; ++id) relay.Chunk(kSmall, id, 4);
  relay.Chunk(kLarge, 0, 8);
  CHECK(relay.Chunks(kParent).empty());

  relay.Start(repeats);
  relay.Chunk(kLarge, 1, 0);
  if (repeats) {
    CHECK(relay.Chunks(kParent) == "chunk 0 of ranks 0-3 is 7; chunk 1 of ranks 0-3 is 1; ");
    return;
  }
  // The small child had used up its credit, and has it back.
  relay.ahead = 0;
  relay.Chunk(kSmall, 0, 1);
  relay.Chunk(kLarge, 0, 1);
  CHECK(relay.Chunks(kParent) == "chunk 0 of ranks 0-3 is 1; ");
}

TEST_CASE("A relay dials only what the scheduler signed, for this relay") {
  Harness relay;
  std::string opening = SignTree(Parts(), relay.key);
  SECTION("another key") { opening = SignTree(Parts(), ClusterKey("guess")); }
  SECTION("a changed address") { opening.replace(opening.find("a:1"), 3, "x:1"); }
  SECTION("another process's part") { relay.engine.set_member(MemberId{8}); }
  SECTION("a truncated opening") { opening.resize(opening.size() / 2); }
  relay.Open(opening);
  CHECK(!relay.Farewell(kParent).empty());
  CHECK(relay.dialed.empty());
  CHECK(relay.engine.streams() == 0);
}

TEST_CASE(
    "A newer epoch replaces an older one on the same connections, and an older one is refused") {
  Harness relay;
  relay.OpenAndStart();
  relay.Open(SignTree(Parts(3), relay.key), 1);
  relay.Open(SignTree(Parts(2), relay.key), 2);
  CHECK(relay.dialed == std::vector<std::string>{"a:1", "b:1"});
  CHECK(relay.engine.streams() == 3);
  relay.Chunk(kParent, 0, 1);
  CHECK(relay.Chunks(kSmall).empty());
}

TEST_CASE(
    "A chunk goes down to all children from one buffer, and a slow child holds up only itself") {
  Harness relay;
  relay.OpenAndStart();
  for (model::ChunkId id = 0; id < 4; ++id) relay.Chunk(kParent, id, 1);
  CHECK(relay.sent[kSmall][0].payload.data() == relay.sent[kLarge][0].payload.data());
  relay.sent.clear();
  relay.Feed(kSmall, {{.type = FrameType::kCredit, .value = 4 * kChunkBytes}});
  relay.Chunk(kParent, 4, 2);
  CHECK(relay.Chunks(kSmall) == "chunk 4 is 2; ");
  CHECK(relay.Chunks(kLarge).empty());
  CHECK(relay.sent[kParent].empty());  // No credit while the chunk is held.
}

TEST_CASE("A chunk with destinations takes only the branches that hold one") {
  Harness relay;
  relay.OpenAndStart();
  for (const FrameType type : {FrameType::kDown, FrameType::kData}) {
    relay.Feed(kParent, {{.type = type, .value = 1}, IndexSet::Of(2), {}});
    relay.Feed(kParent, {{.type = type, .value = 2}, IndexSet::Range(0, 2), {}});
    CHECK(relay.Chunks(kSmall) == "chunk 2 of ranks 0-1 is 0; ");
    CHECK(relay.Chunks(kLarge) == "chunk 1 of rank 2 is 0; chunk 2 of ranks 0-1 is 0; ");
  }
}

TEST_CASE("A job's transfers of other purposes and groups neither replace nor close each other") {
  Harness relay;
  relay.OpenAndStart();
  std::vector<TreePart> parts = Parts(5);
  uint32_t stream = 1;
  for (const uint32_t group : {0, 1}) {
    parts[0].key.transfer = {JobId{1}, Purpose::kMove, group};
    relay.Open(SignTree(parts, relay.key), stream++);
  }
  CHECK(relay.client.closures.empty());
  relay.engine.Close({JobId{1}, Purpose::kMove, 1}, Closure::Departed("gone"));
  relay.Wait(absl::ZeroDuration());
  REQUIRE(relay.client.closures.size() == 1);
  CHECK(relay.client.closures[0].reason == Closure::Reason::kDeparted);
  CHECK(relay.engine.streams() == 6);
}

TEST_CASE("A timeout that closes a tree is a timeout to the other members too") {
  CHECK(Closure::For(absl::DeadlineExceededError("late")).error() ==
        absl::DeadlineExceededError("late"));
  CHECK(Closure::For(absl::InvalidArgumentError("wrong")).error() == absl::AbortedError("wrong"));
}

TEST_CASE("Chunks are paced to the tree's rate") {
  Harness relay;
  std::vector<TreePart> parts = Parts();
  parts[0].paced = true;
  parts[0].rate = Rate::BitsPerSecond(8 * 296 * 1514.0 / 1448);  // One frame a second.
  relay.OpenAndStart(parts);
  for (model::ChunkId id = 0; id < 2; ++id) relay.Chunk(kParent, id, 1);
  relay.Wait(absl::Milliseconds(990));
  CHECK(relay.Chunks(kSmall) == "chunk 0 is 1; ");
  relay.Wait(absl::Milliseconds(10));
  CHECK(relay.Chunks(kSmall) == "chunk 1 is 1; ");
}

TEST_CASE("A higher lane overtakes at the next chunk, both ways, and within the same rate") {
  Harness relay;
  std::vector<TreePart> parts = Parts();
  parts[0].paced = true;
  parts[0].lanes = 2;
  // That is about one frame a second.
  parts[0].rate = Rate::BitsPerSecond(8 * 304 * 1514.0 / 1448);
  relay.OpenAndStart(parts);
  for (const ConnectionId from : {kParent, kSmall, kLarge}) {
    for (model::ChunkId id = 0; id < 2; ++id) relay.Chunk(from, id, 1);
    relay.Chunk(from, 9, 1, 1);
  }
  for (const int id : {0, 9, 1}) {
    CHECK(relay.Chunks(kSmall) == absl::StrCat("chunk ", id, " is 1; "));
    CHECK(relay.Chunks(kParent) == absl::StrCat("chunk ", id, " of ranks 0-3 is 1; "));
    relay.Wait(absl::Seconds(1));
  }
}

TEST_CASE("Acknowledgements merge into the cost of the worst path, with this node's stage on top") {
  Harness relay;
  relay.OpenAndStart();
  relay.Done(kSmall, {.latency = {1, 4}, .busiest = {1, 4}});
  REQUIRE(relay.sent[kParent].empty());
  relay.Done(kLarge, {.latency = {3, 2}, .busiest = {2, 1}, .slowest_wire_per_byte = 7});
  REQUIRE(relay.sent[kParent].size() == 1);
  const PathCost cost = RoundReport::Decode(relay.sent[kParent][0].payload.view())->cost;
  // Each of the relay's three streams costs it 1 a frame and 0.5 a byte.
  CHECK((cost.latency.each == 6 && cost.latency.per_byte == 5.5F));
  CHECK((cost.busiest.each == 3 && cost.busiest.per_byte == 4 && cost.slowest_wire_per_byte == 7));
}

TEST_CASE(
    "Copies go up as one mean, weighted by their contributors, with zeros for those who ended") {
  Harness relay;
  relay.OpenAndStart();
  relay.Chunk(kSmall, 0, 4);
  relay.Chunk(kLarge, 1, 8);
  CHECK(relay.Chunks(kParent).empty());
  relay.Chunk(kLarge, 0, 8);
  CHECK(relay.Chunks(kParent) == "chunk 0 of ranks 0-3 is 7; ");
  relay.End(kSmall);
  CHECK(relay.Chunks(kParent) == "chunk 1 of ranks 0-3 is 6; ");
}

TEST_CASE("An incomplete sum goes up only when nothing else can move") {
  Harness relay;
  relay.OpenAndStart();
  for (model::ChunkId id = 0; id < 3; ++id) relay.Chunk(kSmall, id, 4);
  relay.Wait(absl::Milliseconds(999));
  REQUIRE(relay.Chunks(kParent).empty());
  SECTION("the other child is out of credit too") {
    for (model::ChunkId id = 10; id < 13; ++id) relay.Chunk(kLarge, id, 8);
  }
  SECTION("the other child is silent past the deadline") { relay.Wait(absl::Milliseconds(1)); }
  CHECK(relay.Chunks(kParent) == "chunk 0 of rank 0 is 4; ");
  relay.Chunk(kLarge, 0, 8);
  CHECK_THAT(relay.Chunks(kParent), ContainsSubstring("chunk 0 of ranks 1-3 is 8; "));
}

TEST_CASE("A child that has been silent past the deadline is waited for less the next time") {
  Harness relay;
  relay.OpenAndStart();
  for (model::ChunkId id = 0; id < 3; ++id) relay.Chunk(kSmall, id, 4);
  relay.Wait(absl::Seconds(1));
  relay.Chunk(kLarge, 0, 8);
  relay.Chunk(kSmall, 3, 4);
  relay.sent.clear();
  relay.Wait(absl::Milliseconds(124));
  CHECK(relay.Chunks(kParent).empty());
  relay.Wait(absl::Milliseconds(1));
  CHECK(relay.Chunks(kParent) == "chunk 1 of rank 0 is 4; ");
}

TEST_CASE("A child that breaks the protocol closes the tree, and its hop is named") {
  Harness relay;
  relay.OpenAndStart();
  relay.Chunk(kSmall, 0, 1);
  SECTION("a contribution twice") { relay.Chunk(kSmall, 0, 1); }
  SECTION("no credit") {
    for (model::ChunkId id = 1; id < 5; ++id) relay.Chunk(kSmall, id, 1);
  }
  SECTION("another's rank") { relay.Feed(kSmall, {{.type = FrameType::kUp}, IndexSet::Of(2), {}}); }
  SECTION("an unknown lane") { relay.Chunk(kSmall, 1, 1, 1); }
  SECTION("a cost that is no number") { relay.Done(kSmall, {.latency = {NAN}}); }
  SECTION("another round") {
    relay.Feed(kSmall, {{.type = FrameType::kUp, .round = 1}, IndexSet::Of(0), {}});
  }
  for (const ConnectionId neighbour : {kParent, kLarge}) {
    CHECK_THAT(relay.Farewell(neighbour),
               ContainsSubstring("from relay to small at a:1: protocol error"));
  }
  CHECK(relay.engine.streams() == 0);
}

}  // namespace
}  // namespace banyan::net
