// How versions travel, in the simulator.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>

#include "tests/feed/broadcaster.h"

namespace banyan::sim {
namespace {

constexpr int64_t kRows = 2048;
constexpr size_t kBytes = kRows * 1024;
const absl::Duration kT0 = absl::Seconds(8.0 * kBytes / 100e6);

void SubscribeAll(Broadcaster& feed) {
  for (const std::string& node : Names("w", 8)) feed.Subscribe(node);
  feed.timeline().RunFor(absl::Milliseconds(10));
}

TEST_CASE("A version crosses each link once, and the next one only as its changes") {
  Broadcaster feed(1, GENERATE(true, false), GENERATE(1, 3), kRows);
  SubscribeAll(feed);
  feed.Publish(1);
  CHECK(feed.Delivers(kT0 * 1.25));
  feed.timeline().RunFor(absl::Milliseconds(10));
  feed.Publish(200);
  REQUIRE(feed.Delivers());
  for (const auto& reader : feed.readers()) CHECK(reader.received_bytes < kBytes / 40);
  feed.timeline().RunFor(absl::Milliseconds(10));
  CHECK(feed.cluster().Status().links().empty());
}

TEST_CASE("A frozen subscriber holds up the others only until that shows") {
  Broadcaster feed(2, GENERATE(true, false), 1, kRows);
  SubscribeAll(feed);
  feed.readers()[3].process->Freeze();
  feed.Publish(1);
  CHECK(feed.Delivers(kT0 * 1.25 + absl::Milliseconds(100)));
  feed.Publish(1);
  CHECK(feed.Delivers(kT0 * 1.25));

  feed.Publish(1);
  feed.timeline().RunFor(kT0 / 2);
  feed.readers()[4].process->Freeze();
  CHECK(feed.Delivers(absl::Milliseconds(2200)));
  for (const auto& reader : feed.readers()) reader.process->Thaw();
  CHECK(feed.Delivers());
}

TEST_CASE("Subscribers serve one that comes after the publisher and the scheduler have gone") {
  Broadcaster feed(3, true, 2, kRows);
  feed.Subscribe("w0");
  feed.Publish(1);
  REQUIRE(feed.Delivers());
  feed.publisher(0).Kill();
  feed.cluster().KillScheduler();
  feed.cluster().StartScheduler();
  feed.Subscribe("w7");
  CHECK(feed.Delivers());
}

TEST_CASE("The last launch's version does not arrive once a new publisher has opened the feed") {
  Broadcaster feed(6, false, 1, kRows);
  feed.Subscribe("w0");
  feed.Publish(1);
  REQUIRE(feed.Delivers());
  feed.publisher(0).Kill();
  const Broadcaster::Reader& late = feed.Subscribe("w7");
  feed.timeline().RunFor(kT0 / 2);
  feed.Launch("second");
  feed.timeline().RunFor(kT0 * 3);
  CHECK(late.number == 0);
  feed.Publish(1);
  CHECK(feed.Delivers());
}

TEST_CASE("A subscriber that no data can reach holds up nobody, and is served once it can be") {
  Broadcaster feed(4, true, 1, kRows);
  SubscribeAll(feed);
  for (const std::string& node : Names("w", 8)) feed.cluster().Cut("w5", node);
  for (const std::string& node : Switches()) feed.cluster().Cut("w5", node);
  feed.cluster().Cut("w5", "ps0");
  feed.Publish(1);
  feed.timeline().RunFor(absl::Seconds(4));
  feed.Publish(1);
  feed.timeline().RunFor(kT0 * 2.5);
  for (const auto& reader : feed.readers())
    CHECK(reader.number == (reader.process->node() == "w5" ? 0 : 2));
  for (const std::string& node : Names("w", 8)) feed.cluster().Mend("w5", node);
  for (const std::string& node : Switches()) feed.cluster().Mend("w5", node);
  feed.cluster().Mend("w5", "ps0");
  CHECK(feed.Delivers());
}

uint64_t SentBy(Process& process) {
  return process.member().Report().traffic().sent_tensor_bytes();
}
uint64_t ReceivedBy(Process& process) {
  return process.member().Report().traffic().received_tensor_bytes();
}

TEST_CASE("Each host gets and passes on only its slice, and the publisher sends each byte once") {
  const bool relays = GENERATE(true, false);
  const size_t dimension = GENERATE(0, 1);
  Broadcaster feed(7, relays, 1, kRows);
  constexpr size_t kCommon = kBytes / 4;
  feed.Add({.name = "common", .dtype = "U8", .shape = {kCommon}});
  for (uint64_t host = 0; host < 8; ++host)
    feed.Subscribe(absl::StrCat("w", host), Stripe{dimension, host % 4, 4});
  feed.timeline().RunFor(absl::Milliseconds(10));
  feed.Publish(1);
  CHECK(feed.Delivers(kT0 * 1.25 * 1.25));
  CHECK(SentBy(feed.publisher(0)) < (kBytes + kCommon) * 1.02);
  for (const auto& reader : feed.readers()) {
    CHECK(ReceivedBy(*reader.process) < (kBytes / 4.0 + kCommon) * 1.02);
    CHECK(SentBy(*reader.process) < (kBytes / 4.0 + kCommon) * 1.02);
  }
  feed.Publish(200);
  REQUIRE(feed.Delivers());
  for (const auto& reader : feed.readers()) CHECK(reader.received_bytes < kBytes / 4 / 40);
}

TEST_CASE("Ranks that all have a tensor each send a part of it, and a tied one travels once") {
  Broadcaster feed(8, false, 3, 3, 1024);
  feed.Add({.name = "replicated", .dtype = "U8", .shape = {kRows, 1024}});
  const Broadcaster::Reader& reader = feed.Subscribe("w0");
  feed.Publish(1);
  REQUIRE(feed.Delivers());
  for (Rank rank = 0; rank < 3; ++rank) CHECK(SentBy(feed.publisher(rank)) < 1.02 * kBytes / 3);

  Broadcaster tied(8, false, 2, kRows);
  tied.AddTied();
  const Broadcaster::Reader& of_tied = tied.Subscribe("w0");
  tied.Publish(1);
  REQUIRE(tied.Delivers());
  CHECK(of_tied.received_bytes < reader.received_bytes * 1.01);
}

TEST_CASE("Changes last across an added tensor, a subscriber's absence and a new publisher") {
  Broadcaster feed(9, false, 2, kRows);
  feed.Add({.name = "frozen", .dtype = "U8", .shape = {1000}});
  const Broadcaster::Reader& steady = feed.Subscribe("w0");
  const Broadcaster::Reader& absent = feed.Subscribe("w1", Stripe{1, 1, 2});
  feed.Publish(1);
  REQUIRE(feed.Delivers());
  const std::vector<uint64_t> first = steady.changed_at;

  absent.process->Freeze();
  feed.Add({.name = "added", .dtype = "U8", .shape = {10'000}});
  for (int version = 0; version < 5; ++version) {
    feed.Publish(1000);
    REQUIRE(feed.Delivers());
    CHECK(steady.received_bytes < kBytes / 50);
  }
  CHECK(steady.changed_at[0] > first[0]);
  CHECK(steady.changed_at[1] == first[1]);
  absent.process->Thaw();
  REQUIRE(feed.Delivers());
  CHECK(absent.received_bytes < kBytes / 40);

  for (Rank rank = 0; rank < 2; ++rank) feed.publisher(rank).Kill();
  feed.timeline().RunFor(absl::Milliseconds(10));
  feed.Launch("second");
  feed.Publish(1, 100'000);
  REQUIRE(feed.Delivers());
  CHECK(steady.received_bytes < 140'000);
  CHECK(absent.received_bytes < 70'000);
}

TEST_CASE("With the publisher gone, a rank is served by one that has its slice, or by none") {
  Broadcaster feed(10, false, 1, kRows);
  for (const uint64_t rank : {0, 1}) feed.Subscribe(absl::StrCat("w", rank), Stripe{1, rank, 2});
  feed.Publish(1);
  REQUIRE(feed.Delivers());
  feed.publisher(0).Kill();
  for (const uint64_t rank : {0, 1})
    feed.Subscribe(absl::StrCat("w", 4 + rank), Stripe{1, rank, 2});
  REQUIRE(feed.Delivers());
  for (const auto& reader : feed.readers()) CHECK(SentBy(*reader.process) < 1.02 * kBytes / 2);
  const Broadcaster::Reader& whole = feed.Subscribe("w7");
  feed.timeline().RunFor(kT0 * 3);
  CHECK(whole.number == 0);
  CHECK(feed.cluster().Status().feeds(0).detail() == "the subscriber on w7 lacks it");
}

TEST_CASE("Dense changes to a slice that begins at an odd byte arrive") {
  Broadcaster feed(11, false, 1, 64, 4097);
  feed.Subscribe("w0", Stripe{1, 1, 3});
  feed.Subscribe("w1", Stripe{0, 0, 2});
  for (const size_t stride : {1, 9, 10, 11, 12, 20}) {
    feed.Publish(stride);
    REQUIRE(feed.Delivers());
  }
}

TEST_CASE("Nobody starves while versions come faster than their changes travel") {
  Broadcaster feed(12, false, 1, kRows);
  for (const std::string& node : Names("w", 3)) feed.Subscribe(node);
  feed.Publish(1);
  REQUIRE(feed.Delivers());
  for (const auto& reader : feed.readers()) {
    reader.process->Freeze();
    feed.Publish(1);
    REQUIRE(feed.Delivers());
  }
  for (size_t index = 3; index-- > 0;) {
    feed.readers()[index].process->Thaw();
    feed.Publish(1);
    feed.timeline().RunFor(kT0 / 4);
  }
  for (int version = 0; version < 40; ++version) {
    feed.Publish(1);
    feed.timeline().RunFor(kT0 / 2);
  }
  for (const auto& reader : feed.readers()) CHECK(reader.number > 30);
}

// Half of the subscribers take slices, and one in eight has a folder.
void SubscribeAny(Broadcaster& feed, const std::string& node) {
  static int folders = 0;
  Timeline& rng = feed.timeline();
  const uint64_t count = 2 + rng.Below(2);
  const Stripe stripe{rng.Below(2), rng.Below(count), count};
  const bool selects = rng.OneIn(2);
  feed.Subscribe(node, selects ? std::optional(stripe) : std::nullopt,
                 rng.OneIn(8) ? testing::ScratchPath(absl::StrCat("folders/", ++folders)) : "");
}

void Strike(Broadcaster& feed) {
  Timeline& rng = feed.timeline();
  Process& reader = *feed.readers()[rng.Below(feed.readers().size())].process;
  Process& relay = *feed.scenario().relays.at(Switches()[rng.Below(Switches().size())]);
  Process& victim = rng.OneIn(2) ? reader : relay;
  switch (rng.Below(8)) {
    case 0:
      victim.Kill();
      break;
    case 1:
      victim.Freeze();
      rng.After(rng.UpTo(absl::Seconds(15)), [&victim] { victim.Thaw(); });
      break;
    case 2:
      victim.ResetSomeConnection();
      break;
    case 3:
      feed.cluster().ResetSession(rng.OneIn(3) ? feed.publisher(0) : victim);
      break;
    case 4:
      feed.cluster().KillScheduler();
      rng.RunFor(rng.UpTo(absl::Seconds(1)));
      feed.cluster().StartScheduler();
      break;
    case 5:
      SubscribeAny(feed, absl::StrCat("w", rng.Below(8)));
      break;
    case 6:
      feed.Add(model::Entry::OfBytes(model::Entry::Kind::kFile,
                                     absl::StrCat("files/", rng.Below(UINT32_MAX)),
                                     rng.Below(300)));
      break;
    default:
      feed.Publish(rng.OneIn(2) ? 1 : 100);
  }
}

TEST_CASE("Through any faults, subscribers see only whole versions, and end with the last") {
  const char* wanted = std::getenv("BANYAN_SIM_SEEDS");
  const uint64_t seeds = wanted != nullptr ? std::strtoull(wanted, nullptr, 10) : 60;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    // Only fast links have frames so large that blocks' bodies travel apart.
    const bool fast = seed % 4 >= 2;
    Broadcaster feed(seed, true, 1 + seed % 3, fast ? 2401 : 301, 333, fast ? "10Gbps" : "100Mbps");
    if (seed % 2 == 1) feed.SplitColumns();
    if (seed % 5 == 0) feed.AddTied();
    for (const std::string& node : Names("w", 8)) SubscribeAny(feed, node);
    for (int fault = 0; fault < 8; ++fault) {
      if (fault == 0 || feed.timeline().OneIn(2)) feed.Publish(fault % 2 == 0 ? 1 : 100);
      feed.timeline().RunFor(feed.timeline().UpTo(absl::Milliseconds(fast ? 3 : 15)));
      Strike(feed);
    }
    feed.timeline().RunFor(absl::Seconds(16));
    // Its last commit may have reached only some ranks.
    if (feed.lost_last()) feed.Publish(100);
    REQUIRE(feed.Delivers());
    feed.timeline().RunFor(absl::Seconds(3));
    const proto::Status status = feed.cluster().Status();
    for (const proto::Status::Link& link : status.links()) CHECK(link.booked_bps() == 0);
    for (const proto::Status::Member& relay : status.relays()) CHECK(relay.report().streams() == 0);
  }
}

TEST_CASE("An offer whose answer was lost is never joined with the next version's") {
  Broadcaster feed(5, false, 2, 10, 100);
  feed.Subscribe("w0");
  feed.Publish(1);
  REQUIRE(feed.Delivers());
  bool struck = false;
  feed.cluster().on_message = [&](const Process& to, const proto::SchedulerMessage& message) {
    if (&to != &feed.publisher(1) || !message.feed().has_committed()) return;
    if (!std::exchange(struck, true)) feed.cluster().ResetSession(feed.publisher(1));
  };
  feed.Publish(1);
  REQUIRE(struck);
  feed.Publish(1);
  CHECK(feed.Delivers());
}

}  // namespace
}  // namespace banyan::sim
