// The changes between two bands, and between the blocks within them.
#include "feed/changes.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

namespace banyan::feed {
namespace {

using Bytes = std::vector<std::byte>;

Bytes Noise(size_t size, std::mt19937& random) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

Bytes Written(const Units& units, std::span<const std::byte> after) {
  Bytes changes(units.size() * kMaxChangeBytes);
  auto* const start = reinterpret_cast<uint8_t*>(changes.data());
  changes.resize(WriteChanges(units, after, start) - start);
  return changes;
}

TEST_CASE("Changes give back any bytes, and damaged ones stay within their band") {
  std::mt19937 random(1);
  std::vector<uint32_t> scratch;
  const size_t size = GENERATE(65'536, 65'535);
  for (const size_t stride : {1, 7, 9, 300, 40'000, 1'000'000}) {
    Bytes before = Noise(size, random);
    Bytes after = before;
    for (size_t at = stride - 1; at < after.size(); at += stride) after[at] = ~after[at];
    if (stride < size) after.back() = ~before.back();
    Units units;
    REQUIRE(FindChanges(before.data(), after, scratch, units) == (stride > 7));
    if (stride <= 7) continue;
    const Bytes changes = Written(units, after);
    REQUIRE(ApplyChanges(changes, before));
    CHECK(std::ranges::equal(before, after));
    CHECK(changes.empty() == (stride > size));
    if (changes.empty()) continue;
    CHECK_FALSE(ApplyChanges(std::span(changes).first(changes.size() - 1), before));
    CHECK_FALSE(ApplyChanges(changes, std::span(before).first(size - 30'000)));
  }
}

TEST_CASE("A band's changes give those of any block within it") {
  std::mt19937 random(1);
  std::vector<uint32_t> scratch;
  for (int round = 0; round < 500; ++round) {
    const model::Box band = {{3, 4 + random() % 20}, {0, 40 + random() % 20}};
    model::Box block = band;
    for (model::Interval& interval : block) {
      interval.first += random() % interval.size();
      interval.end -= random() % interval.size();
    }
    const Bytes before = Noise(model::Volume(band), random);
    Bytes after = before;
    for (std::byte& byte : after) byte ^= std::byte{random() % 50 == 0};
    Units of_band;
    Units of_block;
    REQUIRE(FindChanges(before.data(), after, scratch, of_band));
    ChangesWithin(of_band, band, block, of_block);
    Bytes room;
    const auto old = model::Gather(before.data(), band, block, room);
    Bytes rebuilt(old.begin(), old.end());
    const auto wanted = model::Gather(after.data(), band, block, room);
    REQUIRE(ApplyChanges(Written(of_block, wanted), rebuilt));
    REQUIRE(std::ranges::equal(rebuilt, wanted));
  }
}

}  // namespace
}  // namespace banyan::feed
