// A feed in the simulator, with the real scheduler, relays, publishers and subscribers.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "feed/publisher_member.h"
#include "feed/subscriber_member.h"
#include "tests/sim/scenario.h"
#include "tests/support/process.h"

namespace banyan::sim {

inline constexpr absl::Duration kPatience = absl::Seconds(120);

// One of so many stretches of a dimension. With a count of 1 it is everything.
struct Stripe {
  size_t dimension = 0;
  uint64_t index = 0;
  uint64_t count = 1;

  model::Box Of(model::Box grid) const {
    const uint64_t size = grid[dimension].size();
    grid[dimension] = {size * index / count, size * (index + 1) / count};
    return grid;
  }
};

// It takes a stripe of each matrix, and all of the rest.
class StripeSelector final : public feed::Selector {
 public:
  explicit StripeSelector(Stripe stripe) : stripe_(stripe) {}

  absl::Status Ask(model::Manifest manifest) override {
    selection_.clear();
    for (const model::Entry& entry : manifest.entries) {
      // A tied tensor is wanted in another way than the one that it is tied to.
      Stripe own = stripe_;
      if (entry.name == "tied") own.dimension = 1 - own.dimension;
      selection_.emplace_back(entry.shape.size() == 2 ? own.Of(entry.Grid()) : entry.Grid());
    }
    return absl::OkStatus();
  }
  absl::StatusOr<std::optional<feed::Selection>> Answer() override { return selection_; }

 private:
  const Stripe stripe_;
  feed::Selection selection_;
};

// Its model is a matrix of bytes, of which each rank publishes a stripe. It may also have further
// entries, which all ranks have whole.
class Broadcaster {
 public:
  struct Reader {
    Process* process = nullptr;
    uint64_t number = 0;
    uint64_t received_bytes = 0;
    std::vector<uint64_t> changed_at;
  };
  using Values = std::map<std::string, std::vector<std::byte>>;

  Broadcaster(uint64_t seed, bool relays, uint32_t ranks, int64_t rows, int64_t columns = 1024,
              const std::string& rate = "100Mbps")
      : ranks_(ranks), scenario_(seed, SpineLeaf(rate, rate)) {
    Add({.name = "matrix", .dtype = "U8", .shape = {rows, columns}});
    if (relays) scenario_.AddRelays(Switches());
    Launch("first");
  }

  void Add(model::Entry entry) {
    std::vector<std::byte>& values = values_[entry.name];
    values.resize(model::Volume(entry.Grid()));
    for (std::byte& value : values) value = static_cast<std::byte>(timeline().Below(256));
    entries_.push_back(std::move(entry));
  }
  void AddTied() {
    entries_.push_back(entries_.front());
    entries_.back().name = "tied";
    entries_.back().same_as = 0;
  }
  void SplitColumns() { split_dimension_ = 1; }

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

  // With a folder, it checks the files there, as a loader would read them.
  Reader& Subscribe(const std::string& node, std::optional<Stripe> stripe = std::nullopt,
                    const std::string& folder = "") {
    Reader& reader = readers_.emplace_back();
    const auto check = [this, &reader, folder](const feed::Copy& copy, uint64_t received) {
      Check(copy, folder);
      REQUIRE(copy.version().number() > reader.number);
      reader = {reader.process, copy.version().number(), received, copy.changed_at()};
    };
    reader.process = &cluster().Add(node, [&](net::MemberContext context) {
      return std::make_unique<feed::SubscriberMember>(
          std::move(context), Registration(0, 1),
          folder.empty() ? feed::Stage() : feed::Stage::InFolder(folder, "feed").value(), check,
          stripe ? std::make_unique<StripeSelector>(*stripe) : nullptr);
    });
    return reader;
  }

  // Changes one of the matrix's bytes in every `stride` up to `end`, and returns when all ranks
  // hold the version.
  void Publish(size_t stride, size_t end = SIZE_MAX) {
    std::vector<std::byte>& matrix = values_["matrix"];
    for (size_t at = timeline().Below(stride); at < std::min(end, matrix.size()); at += stride)
      matrix[at] = static_cast<std::byte>(timeline().Below(256));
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

  // It goes row by row, and so shares no code with the product's gathering.
  static std::string Expected(const std::vector<std::byte>& values, const model::Entry& entry,
                              const model::Box& box) {
    const std::string_view all(reinterpret_cast<const char*>(values.data()), values.size());
    if (box.size() == 1) return std::string(all.substr(box[0].first, box[0].size()));
    std::string bytes;
    for (uint64_t row = box[0].first; row < box[0].end; ++row)
      bytes += all.substr(row * entry.shape[1] + box[1].first, box[1].size());
    return bytes;
  }

  void Check(const feed::Copy& copy, const std::string& folder) const {
    const Values& values = versions_.at(copy.version().number());
    const model::Manifest manifest = model::Manifest::Decode(copy.manifest().body()).value();
    REQUIRE(copy.parts().size() == manifest.entries.size());
    for (size_t part = 0; part < copy.parts().size(); ++part) {
      const model::Entry& entry = manifest.entries[copy.parts()[part].entry];
      const std::string expected = Expected(values.at(entry.name), entry, copy.parts()[part].box);
      const auto [file, offset] = copy.arrangement().places[part];
      const std::string found =
          folder.empty()
              ? std::string(reinterpret_cast<const char*>(copy.contents().DataOf(part)),
                            expected.size())
              : testing::ReadFile(folder + "/current/" + copy.arrangement().files[file].name)
                    .substr(offset, expected.size());
      const bool whole = found == expected;
      REQUIRE(whole);
    }
  }

  void Offer(Rank rank, uint32_t& held) {
    model::Manifest share{.entries = entries_};
    auto packed = std::make_shared<std::vector<std::string>>();
    for (model::Entry& entry : share.entries) {
      if (entry.name == "matrix" || entry.same_as)
        entry.part = Stripe{split_dimension_, rank, ranks_}.Of(entry.Grid());
      packed->push_back(
          Expected(values_[entry.same_as ? "matrix" : entry.name], entry, entry.PartOrGrid()));
    }
    proto::FeedRequest::Offer offer;
    offer.set_number(number_);
    offer.set_clock_us(absl::ToUnixMicros(timeline().now()));
    auto& member = dynamic_cast<feed::PublisherMember&>(publisher(rank).member());
    member.Offer(
        offer, net::Document(share.Encode()),
        [&, share, packed](const absl::StatusOr<feed::Commitment>& commitment) {
          if (!commitment.ok()) return;
          ++held;
          lost_last_ |= commitment->version.stamp() == 0;
          if (commitment->version.stamp() == 0) return;
          const auto duty = feed::Duty::Read(share, commitment->duty).value();
          std::vector<const std::byte*> data;
          for (const auto& [entry, bytes] : duty->sources)
            data.push_back(std::as_bytes(std::span((*packed)[entry])).data() + bytes.first);
          member.Hold(std::make_shared<feed::Snapshot>(*commitment, duty, data, packed));
        });
  }

  std::vector<model::Entry> entries_;
  Values values_;
  size_t split_dimension_ = 0;
  const uint32_t ranks_;
  std::map<uint64_t, Values> versions_;
  uint64_t number_ = 0;
  bool lost_last_ = false;
  std::deque<Reader> readers_;
  std::vector<Process*> publishers_;
  Scenario scenario_;
};

}  // namespace banyan::sim
