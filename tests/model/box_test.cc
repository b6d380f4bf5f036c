// Boxes, held against sets of bytes.
#include <catch2/catch_test_macros.hpp>
#include <random>
#include <set>

#include "model/region.h"

namespace banyan::model {
namespace {

using Positions = std::vector<uint64_t>;

Box Within(Box box, std::mt19937& random) {
  for (Interval& interval : box) {
    if (random() % 3 == 0) continue;
    interval.first += random() % interval.size();
    interval.end -= random() % interval.size();
  }
  return box;
}

Box AnyBox(std::mt19937& random) { return Within(Box(1 + random() % 4, {0, 7}), random); }

Positions PositionsOf(const Box& outer, const Box& inner) {
  Positions positions;
  for (uint64_t position = 0; position < Volume(outer); ++position) {
    bool inside = true;
    uint64_t rest = position;
    for (size_t dimension = outer.size(); dimension-- > 0; rest /= outer[dimension].size()) {
      const uint64_t index = outer[dimension].first + rest % outer[dimension].size();
      inside &= index >= inner[dimension].first && index < inner[dimension].end;
    }
    if (inside) positions.push_back(position);
  }
  return positions;
}

TEST_CASE("Runs have a box's bytes in order, and bands cover it in stretches") {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const Box outer = AnyBox(random);
    const Box inner = Within(outer, random);
    Positions visited;
    ForEachRun(outer, inner, [&](Interval run) {
      for (uint64_t position = run.first; position < run.end; ++position)
        visited.push_back(position);
    });
    REQUIRE(visited == PositionsOf(outer, inner));

    const uint64_t most = 1 + random() % 60;
    const Bands bands(outer, most);
    uint64_t next = 0;
    for (uint64_t band = 0; band < bands.size(); ++band) {
      const Interval extent = ExtentIn(outer, bands[band]);
      REQUIRE((extent.first == next && extent.size() == Volume(bands[band]) &&
               extent.size() <= most && bands.Holding(extent.first) == band &&
               bands.Holding(extent.end - 1) == band));
      next = extent.end;
    }
    REQUIRE(next == Volume(outer));
  }
}

TEST_CASE("A set of boxes loses just the bytes that are removed") {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const Box all = AnyBox(random);
    BoxSet set(all);
    Positions left = PositionsOf(all, all);
    for (int removal = 0; removal < 5; ++removal) {
      const Box hole = Within(all, random);
      const Positions gone = PositionsOf(all, hole);
      const size_t removed = std::erase_if(
          left, [&](uint64_t each) { return std::ranges::binary_search(gone, each); });
      REQUIRE(set.Overlaps(hole) == (removed > 0));
      REQUIRE(set.Remove(hole) == removed);
      Positions kept;
      for (const Box& box : set.boxes())
        std::ranges::copy(PositionsOf(all, box), std::back_inserter(kept));
      std::ranges::sort(kept);
      REQUIRE(kept == left);
    }
  }
}

TEST_CASE("An overlay has each wanted byte once, under just the parties that want it") {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const Box all = AnyBox(random);
    std::vector<Want> wants;
    std::map<uint64_t, std::set<uint32_t>> expected;
    for (int count = 0; count < 5; ++count) {
      const Want& want = wants.emplace_back(random() % 3, Regions{{7, Within(all, random)}});
      for (const uint64_t position : PositionsOf(all, want.regions[0].box))
        expected[position].insert(want.party);
    }
    std::map<uint64_t, std::set<uint32_t>> found;
    for (const auto& [parties, regions] : Overlay(wants)) {
      const Regions read = DecodeRegions(EncodeRegions(regions)).value();
      for (const Region& region : read) {
        for (const uint64_t position : PositionsOf(all, region.box))
          REQUIRE(found.try_emplace(position, parties.begin(), parties.end()).second);
      }
    }
    REQUIRE(found == expected);
  }
}

}  // namespace
}  // namespace banyan::model
