#include "feed/changes.h"

#include <algorithm>
#include <utility>

#include "kernels/search.h"

namespace banyan::feed {
namespace {

constexpr size_t kUnit = 2;
// Beyond one unit in so many, listing and applying the changes is slower than a fast link.
constexpr size_t kUnitsForEachChange = 4;
// A band counts as all new where most of so many units at both its ends are.
constexpr size_t kSampleUnits = 256;

}  // namespace

bool FindChanges(const std::byte* before, std::span<const std::byte> after,
                 std::vector<uint32_t>& scratch, Units& units) {
  const size_t whole = after.size() / kUnit;
  scratch.resize(std::max(scratch.size(), whole + kernels::kIndexSlack));
  const auto find = [&](size_t first, size_t count) {
    return kernels::FindDifferent(kernels::ElementType::kBFloat16, after.data() + first * kUnit,
                                  before + first * kUnit, count, scratch.data());
  };
  if (whole > 4 * kSampleUnits && 3 * find(0, kSampleUnits) > kSampleUnits &&
      3 * find(whole - kSampleUnits, kSampleUnits) > kSampleUnits)
    return false;
  size_t count = find(0, whole);
  if (after.size() % kUnit != 0 && after.back() != before[after.size() - 1])
    scratch[count++] = whole;
  if (count * kUnitsForEachChange > whole) return false;
  units.assign(scratch.data(), scratch.data() + count);
  return true;
}

void ChangesWithin(const Units& of_band, const model::Box& band, const model::Box& block,
                   Units& of_block) {
  of_block.clear();
  auto next = of_band.begin();
  uint64_t packed = 0;
  model::ForEachRun(band, block, [&](model::Interval run) {
    next = std::lower_bound(next, of_band.end(), run.first / kUnit);
    for (auto unit = next; unit != of_band.end() && *unit * kUnit < run.end; ++unit) {
      // A run may begin or end in the middle of a unit, of the band or of the block.
      for (const uint64_t byte : {*unit * kUnit, *unit * kUnit + 1}) {
        if (byte < run.first || byte >= run.end) continue;
        const auto own = static_cast<uint16_t>((packed + byte - run.first) / kUnit);
        if (of_block.empty() || of_block.back() != own) of_block.push_back(own);
      }
    }
    packed += run.size();
  });
}

// WriteChanges and ApplyChanges do not branch on a gap's length, which no processor could predict.
uint8_t* WriteChanges(const Units& units, std::span<const std::byte> after, uint8_t* out) {
  uint32_t next = 0;
  for (const uint32_t unit : units) {
    const uint32_t gap = unit - std::exchange(next, unit + 1);
    const uint32_t is_long = gap >= 128 ? 1 : 0;
    out[0] = static_cast<uint8_t>(gap << 1 | is_long);
    out[1] = static_cast<uint8_t>(gap >> 7);
    out += 1 + is_long;
    *out++ = static_cast<uint8_t>(after[unit * kUnit]);
    if (unit * kUnit + 1 < after.size()) *out++ = static_cast<uint8_t>(after[unit * kUnit + 1]);
  }
  return out;
}

bool ApplyChanges(std::span<const std::byte> changes, std::span<std::byte> run) {
  for (size_t in = 0, at = 0; in < changes.size(); at += kUnit) {
    if (in + 2 > changes.size()) return false;
    const auto low = std::to_integer<size_t>(changes[in]);
    const size_t is_long = low & 1;
    at += (low >> 1 | std::to_integer<size_t>(changes[in + 1]) * is_long << 7) * kUnit;
    in += 1 + is_long;
    const bool pair = at + 1 < run.size();
    if (at >= run.size() || in + (pair ? 2 : 1) > changes.size()) return false;
    run[at] = changes[in++];
    if (pair) run[at + 1] = changes[in++];
  }
  return true;
}

}  // namespace banyan::feed
