// Messages that list some elements: choosing the largest without sorting, and the gaps between
// the chosen as varints.
#pragma once

#include "kernels/gpu/owed.h"

namespace banyan::gpu {

// Every message but a dense one opens with the chunk's count, and a list goes on with its entries'.
inline constexpr uint32_t kCountBytes = 4;
inline constexpr uint32_t kListHeadBytes = 8;

// Writes, in rising order, the indices whose bits are set in `mask_of` their octet.
template <typename Team, typename MaskOf>
BANYAN_DEVICE uint32_t Compact(Team& team, uint32_t count, uint32_t* indices,
                               const MaskOf& mask_of) {
  return team.Scan(
      OctetsIn(count),
      [&](uint32_t octet) {
        const uint32_t mask = mask_of(Place::Whole(octet));
        return Weighed{CountBits(mask), mask};
      },
      [&](uint32_t octet, Weighed found, uint64_t before) {
        for (uint32_t i = 0; found.note >> i != 0; ++i) {
          if ((found.note >> i & 1) != 0) indices[before++] = 8 * octet + i;
        }
      });
}

// The `rank` largest keys are those above `key`, and `ties` of those equal to it.
struct Cut {
  uint32_t key;
  uint32_t ties;
};

// It selects by radix, a byte at a time from the top. `rank` lies between 1 and `count`.
template <typename Team, typename KeyOf>
BANYAN_DEVICE Cut FindCut(Team& team, uint32_t count, uint32_t rank, const KeyOf& key_of) {
  Shared& shared = team.shared();
  Cut cut{0, rank};
  uint32_t known = 0;
  for (int shift = 24; shift >= 0; known |= 255U << shift, shift -= 8) {
    team.ForEach(256, [&](uint32_t bin) { shared.bins[bin] = 0; });
    team.ForEach(count, [&](uint32_t i) {
      const uint32_t key = key_of(i);
      if ((key & known) == cut.key) team.Count(shared.bins[key >> shift & 255]);
    });
    team.Scan(
        256, [&](uint32_t i) { return Weighed{shared.bins[255 - i], 255 - i}; },
        [&](uint32_t /*i*/, Weighed bin, uint64_t above) {
          if (above >= cut.ties || above + bin.weight < cut.ties) return;
          shared.found[0] = bin.note;
          shared.found[1] = cut.ties - above;
        });
    cut = {cut.key | shared.found[0] << shift, shared.found[1]};
  }
  return cut;
}

// Zeros and subnormal values are never chosen.
inline constexpr uint32_t kMinChosen = 0x00800000;

// A magnitude that a few more than `k` elements reach, three standard deviations' worth.
template <typename Team>
BANYAN_DEVICE uint32_t SampleThreshold(Team& team, const Owed& owed, uint32_t count, uint32_t k) {
  constexpr uint32_t kSamples = 1024;
  const float expected = static_cast<float>(k) / static_cast<float>(count) * kSamples;
  const auto rank = static_cast<uint32_t>(expected + 3 * sqrtf(expected) + 2);
  if (count < 2 * kSamples || rank > kSamples) return kMinChosen;
  // Steps of the golden ratio line up with no row length.
  const Cut cut = FindCut(team, kSamples, rank, [&](uint32_t i) {
    return Magnitude(owed.Get(uint64_t{(i + 1) * 0x9e3779b9U} * count >> 32));
  });
  return Larger(cut.key, kMinChosen);
}

// Chooses as TopK does, folds the values into a residual, and returns how many it chose. One pass
// over the chunk finds the candidates, and only they are ranked.
template <typename Team>
BANYAN_DEVICE uint32_t ChooseLargest(Team& team, Owed& owed, uint32_t count, uint32_t k,
                                     uint32_t* candidates, uint32_t* chosen) {
  uint32_t found = 0;
  for (uint32_t threshold = SampleThreshold(team, owed, count, k);; threshold = kMinChosen) {
    found = Compact(team, count, candidates, [&](Place place) {
      const Owed::Loaded loaded = owed.Load(place);
      owed.Fold(place, loaded);
      uint32_t mask = 0;
      BANYAN_UNROLL
      for (int i = 0; i < 8; ++i)
        mask |= (Magnitude(loaded.owed.at[i]) >= threshold ? 1U : 0U) << i;
      return mask;
    });
    owed.OnAllFolded();
    if (found >= k || threshold == kMinChosen) break;
  }
  const auto key_of = [&](uint32_t i) { return Magnitude(owed.Get(candidates[i])); };
  const Cut cut = found > k ? FindCut(team, found, k, key_of) : Cut{0, 0};
  // The low half of a weight counts those above the cut, and the high half those at it.
  team.Scan(
      found,
      [&](uint32_t i) {
        const uint32_t key = key_of(i);
        return Weighed{key == cut.key ? uint64_t{1} << 32 : uint64_t{key > cut.key ? 1U : 0U}, 0};
      },
      [&](uint32_t i, Weighed own, uint64_t before) {
        const auto ties = static_cast<uint32_t>(before >> 32);
        if (own.weight == 0 || (own.weight > 1 && ties >= cut.ties)) return;
        chosen[static_cast<uint32_t>(before) + (ties < cut.ties ? ties : cut.ties)] = candidates[i];
      });
  return found > k ? k : found;
}

// Writes the entries at `indices` into a message, unless that would take `too_many` bytes or more.
// `emit` stores one entry's value. Returns the message's bytes, or 0.
template <typename Team, typename Emit>
BANYAN_DEVICE uint32_t WriteList(Team& team, const uint32_t* indices, uint32_t entries,
                                 kernels::ElementType listed, uint32_t too_many, std::byte* message,
                                 const Emit& emit) {
  const auto weigh = [&](uint32_t entry) {
    const uint32_t gap = indices[entry] - (entry == 0 ? 0 : indices[entry - 1] + 1);
    uint64_t bytes = 1;
    while (gap >> 7 * bytes != 0) ++bytes;
    return Weighed{bytes, gap};
  };
  const uint32_t gaps_at = kListHeadBytes + entries * kernels::FloatSize(listed);
  const uint32_t bytes = gaps_at + team.Scan(entries, weigh, [](uint32_t, Weighed, uint64_t) {});
  if (bytes >= too_many) return 0;
  const Array values(message + kListHeadBytes, listed, entries);
  team.Scan(entries, weigh, [&](uint32_t entry, Weighed gap, uint64_t before) {
    for (uint32_t i = 0; i < gap.weight; ++i) {
      message[gaps_at + before + i] =
          static_cast<std::byte>((gap.note >> 7 * i & 0x7f) | (i + 1 < gap.weight ? 0x80 : 0));
    }
    emit(values, entry, indices[entry]);
  });
  team.ForEach(1, [&](uint32_t) { reinterpret_cast<uint32_t*>(message)[1] = entries; });
  return bytes;
}

// Calls visit(values, entry, index). Each byte of a gap weighs what it adds to the index, so one
// scan decodes all the varints at once. The high half of a weight counts the entries.
template <typename Team, typename Visit>
BANYAN_DEVICE void ReadList(Team& team, const std::byte* message, uint32_t bytes,
                            kernels::ElementType listed, const Visit& visit) {
  const uint32_t entries = reinterpret_cast<const uint32_t*>(message)[1];
  const Array values(message + kListHeadBytes, listed, entries);
  const uint32_t gaps_at = kListHeadBytes + entries * kernels::FloatSize(listed);
  const auto* gaps = reinterpret_cast<const uint8_t*>(message + gaps_at);
  team.Scan(
      bytes - gaps_at,
      [&](uint32_t at) {
        uint32_t place = 0;
        while (place < at && gaps[at - place - 1] >= 0x80) ++place;
        const uint32_t last = gaps[at] < 0x80 ? 1 : 0;
        return Weighed{uint64_t{gaps[at] & 0x7fU} << 7 * place | uint64_t{last} << 32, last};
      },
      [&](uint32_t /*at*/, Weighed own, uint64_t before) {
        const auto entry = static_cast<uint32_t>(before >> 32);
        if (own.note != 0) visit(values, entry, static_cast<uint32_t>(before + own.weight) + entry);
      });
}

}  // namespace banyan::gpu
