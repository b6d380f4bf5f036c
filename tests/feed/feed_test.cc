// Feeds in the simulator, with the real scheduler, relays, publishers and subscribers.
#include <bitset>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>
#include <random>

#include "feed/publisher_member.h"
#include "feed/subscriber_member.h"
#include "tests/sim/scenario.h"

namespace banyan::sim {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(120);

// One tensor of bytes, of which each rank publishes a run.
class Broadcaster {
 public:
  struct Reader {
    Process* process = nullptr;
    uint64_t number = 0;
    uint64_t received_bytes = 0;
  };

  Broadcaster(uint64_t seed, bool relays, uint32_t ranks, size_t bytes)
      : values_(bytes), ranks_(ranks), scenario_(seed, SpineLeaf("100Mbps", "100Mbps")) {
    if (relays) scenario_.AddRelays(Switches());
    Launch("first");
  }

  // Starts all of the publisher's ranks.
  void Launch(const std::string& launch) {
    publishers_.clear();
    for (Rank rank = 0; rank < ranks_; ++rank) {
      proto::Registration registration = Registration(rank, ranks_);
      registration.set_launch(launch);
      publishers_.push_back(
          &cluster().Add(absl::StrCat("ps", rank), [&](net::MemberContext context) {
            return std::make_unique<feed::PublisherMember>(std::move(context), registration,
                                                           [](const absl::Status&) {});
          }));
    }
  }

  Cluster& cluster() { return scenario_.cluster; }
  Timeline& timeline() { return cluster().timeline; }
  bool lost_last() const { return lost_last_; }
  Scenario& scenario() { return scenario_; }
  std::deque<Reader>& readers() { return readers_; }
  Process& publisher(Rank rank) { return *publishers_[rank]; }

  Reader& Subscribe(const std::string& node) {
    Reader& reader = readers_.emplace_back();
    const auto check = [this, &reader](const feed::Image& image, uint64_t received) {
      std::vector<std::byte> tail(values_.size());
      REQUIRE(image.Read(image.version().bytes() - tail.size(), tail).ok());
      const bool whole = tail == versions_.at(image.version().number());
      REQUIRE(whole);
      REQUIRE(image.version().number() > reader.number);
      reader.number = image.version().number();
      reader.received_bytes = received;
    };
    reader.process = &cluster().Add(node, [&](net::MemberContext context) {
      return std::make_unique<feed::SubscriberMember>(std::move(context), Registration(0, 1),
                                                      feed::Stage(), check);
    });
    return reader;
  }

  // Changes one byte in every `stride`, and returns when all ranks hold the version.
  void Publish(size_t stride) {
    for (size_t at = timeline().Below(stride); at < values_.size(); at += stride)
      values_[at] = static_cast<std::byte>(timeline().Below(256));
    versions_[++number_] = values_;
    uint32_t held = 0;
    lost_last_ = false;
    for (Rank rank = 0; rank < ranks_; ++rank)
      publisher(rank).Run([&, rank] { Offer(rank, held); });
    REQUIRE(timeline().RunUntil([&] { return held == ranks_; }, kPatience));
  }

  // Whether every subscriber that runs gets the last version within `limit`.
  bool Delivers(absl::Duration limit = kPatience) {
    const auto served = [&](const Reader& reader) {
      return reader.number == number_ || reader.process->exited() || reader.process->frozen();
    };
    return timeline().RunUntil([&] { return std::ranges::all_of(readers_, served); }, limit);
  }

 private:
  static proto::Registration Registration(Rank rank, uint32_t ranks) {
    proto::Registration registration;
    registration.set_job("feed");
    registration.set_rank(rank);
    registration.set_timeout_ms(60'000);
    *registration.mutable_options() = OptionsFor(ranks, 1).ToProto();
    return registration;
  }

  void Offer(Rank rank, uint32_t& held) {
    const size_t first = values_.size() * rank / ranks_;
    const auto own = std::span(values_).first(values_.size() * (rank + 1) / ranks_).subspan(first);
    proto::FeedRequest::Offer offer;
    offer.set_number(number_);
    offer.set_clock_us(absl::ToUnixMicros(timeline().now()));
    proto::Slice& slice = *offer.add_slices();
    slice.set_name("t");
    slice.set_dtype("U8");
    slice.add_shape(static_cast<int64_t>(values_.size()));
    slice.set_first_byte(first);
    slice.set_bytes(own.size());
    auto& member = dynamic_cast<feed::PublisherMember&>(publisher(rank).member());
    member.Offer(offer, [&, own](const absl::StatusOr<proto::FeedOrder::Committed>& committed) {
      if (!committed.ok()) return;
      ++held;
      lost_last_ |= committed->version().stamp() == 0;
      if (committed->version().stamp() == 0) return;
      model::File file = model::File::InMemory(committed->version().bytes()).value();
      REQUIRE(file.Write(0, std::as_bytes(std::span(committed->header()))).ok());
      REQUIRE(file.Write(committed->offsets(0), own).ok());
      net::ByteRanges ranges({0, committed->header().size()});
      ranges.Add({committed->offsets(0), committed->offsets(0) + own.size()});
      member.Hold(std::make_shared<feed::Image>(committed->version(), std::move(file), ranges));
    });
  }

  std::vector<std::byte> values_;
  const uint32_t ranks_;
  std::map<uint64_t, std::vector<std::byte>> versions_;
  uint64_t number_ = 0;
  bool lost_last_ = false;
  std::deque<Reader> readers_;
  std::vector<Process*> publishers_;
  Scenario scenario_;
};

constexpr size_t kBytes = 2 * kMiB;
const absl::Duration kT0 = absl::Seconds(8.0 * kBytes / 100e6);

void SubscribeAll(Broadcaster& feed) {
  for (const std::string& node : Names("w", 8)) feed.Subscribe(node);
  feed.timeline().RunFor(absl::Milliseconds(10));
}

TEST_CASE("A version crosses each link once, and the next one only as its changes") {
  Broadcaster feed(1, GENERATE(true, false), GENERATE(1, 3), kBytes);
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
  Broadcaster feed(2, GENERATE(true, false), 1, kBytes);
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
  Broadcaster feed(3, true, 2, kBytes);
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
  Broadcaster feed(6, false, 1, kBytes);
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
  Broadcaster feed(4, true, 1, kBytes);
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

void Strike(Broadcaster& feed) {
  Timeline& rng = feed.timeline();
  Process& reader = *feed.readers()[rng.Below(feed.readers().size())].process;
  Process& relay = *feed.scenario().relays.at(Switches()[rng.Below(Switches().size())]);
  Process& victim = rng.OneIn(2) ? reader : relay;
  switch (rng.Below(7)) {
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
      feed.Subscribe(absl::StrCat("w", rng.Below(8)));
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
    Broadcaster feed(seed, true, 1 + seed % 3, 100'001);
    SubscribeAll(feed);
    for (int fault = 0; fault < 8; ++fault) {
      if (fault == 0 || feed.timeline().OneIn(2)) feed.Publish(fault % 2 == 0 ? 1 : 100);
      feed.timeline().RunFor(feed.timeline().UpTo(absl::Milliseconds(15)));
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
  Broadcaster feed(5, false, 2, 1000);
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

TEST_CASE("Changes give back any bytes, and damaged ones stay within their chunk") {
  std::mt19937 random(1);
  feed::ChangeFinder finder;
  const size_t size = GENERATE(100'000, 100'001);
  for (const size_t stride : {1, 7, 300, 40'000, 1'000'000}) {
    std::vector<std::byte> before(size);
    for (std::byte& byte : before) byte = static_cast<std::byte>(random());
    std::vector<std::byte> after = before;
    for (size_t at = stride - 1; at < after.size(); at += stride) after[at] = ~after[at];
    if (stride < size) after.back() = ~before.back();
    const auto changes = finder.Find(before, after);
    REQUIRE(changes.has_value() == (stride > 1));
    if (!changes) continue;
    CHECK(feed::ChangedSize(*changes).value() == after.size());
    REQUIRE(feed::ApplyChanges(*changes, before).ok());
    CHECK(std::ranges::equal(before, after));
    if (stride > after.size()) continue;
    CHECK_FALSE(feed::ApplyChanges(changes->first(changes->size() - 1), before).ok());
    CHECK_FALSE(feed::ApplyChanges(*changes, std::span(before).first(size - 50'000)).ok());
  }
}

TEST_CASE("Block sums do not depend on how the bytes came, and a block with damage is never sent") {
  std::mt19937 random(1);
  std::vector<std::byte> bytes(200'001);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  feed::BlockSums whole(bytes.size());
  whole.Add(0, bytes);
  feed::BlockSums pieced(bytes.size());
  for (size_t end = bytes.size(); end > 0;) {
    const size_t size = std::min<size_t>(end, 1 + random() % 30'000);
    end -= size;
    pieced.Add(end, std::span(bytes).subspan(end, size));
  }
  CHECK(pieced.Encoded() == whole.Encoded());

  bytes[140'000] ^= std::byte{1};
  model::File file = model::File::InMemory(bytes.size()).value();
  REQUIRE(file.Write(0, bytes).ok());
  proto::Version version;
  version.set_bytes(bytes.size());
  const feed::Image image(version, std::move(file), net::ByteRanges({0, bytes.size()}), pieced);
  std::vector<std::byte> out(1000);
  for (const size_t offset : {0, 65'000, 199'001}) {
    REQUIRE(image.ReadChecked(offset, out).ok());
    CHECK(std::ranges::equal(out, std::span(bytes).subspan(offset, out.size())));
  }
  CHECK(absl::IsDataLoss(image.ReadChecked(131'000, out)));
  CHECK(!image.intact());
}

TEST_CASE("ByteRanges behaves like a bit set") {
  using Bits = std::bitset<48>;
  std::mt19937 random(1);
  const auto draw = [&](Bits& bits) {
    net::ByteRanges ranges;
    for (size_t count = random() % 6; count > 0; --count) {
      const uint64_t first = random() % 40;
      const uint64_t end = first + random() % 9;
      ranges.Add({first, end});
      for (uint64_t bit = first; bit < end; ++bit) bits.set(bit);
    }
    return ranges;
  };
  const auto bits_of = [](const net::ByteRanges& ranges) {
    Bits bits;
    for (uint64_t bit = 0; bit < bits.size(); ++bit) bits[bit] = ranges.Covers({bit, bit + 1});
    return bits;
  };
  for (int round = 0; round < 500; ++round) {
    Bits a;
    Bits b;
    net::ByteRanges first = draw(a);
    const net::ByteRanges second = draw(b);
    CHECK(first.bytes() == a.count());
    CHECK(bits_of(first.Intersection(second)) == (a & b));
    CHECK(bits_of(first.Complement(a.size())) == ~a);
    first.AddListed(second.Listed());
    CHECK(bits_of(first) == (a | b));
    first.AddListed(first.Complement(a.size()).Listed());
    CHECK(first.Listed() == std::vector<uint64_t>{0, a.size()});
  }
}

}  // namespace
}  // namespace banyan::sim
