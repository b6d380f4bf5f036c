// These kernels choose a chunk's largest elements without sorting, as TopK does. One pass adds the
// feedback and gathers the elements that pass a sampled threshold, and only they are ranked.
#pragma once

#include "kernels/gpu/listing.h"
#include "kernels/gpu/owed.h"

namespace banyan::gpu {

// The `rank` largest keys are those above `key`, and `ties` of those equal to it.
struct Cut {
  uint32_t key;
  uint32_t ties;
};

// Finds the cut by radix selection, a byte at a time from the top. `rank` lies between 1 and
// `count`. Of key_of(i, found, shift), only the bits from `shift` up count, and none where those
// above differ from the cut's, which are `found`.
template <typename Team, typename KeyOf>
BANYAN_DEVICE Cut FindCut(Team& team, uint32_t count, uint32_t rank, const KeyOf& key_of) {
  Shared& shared = team.shared();
  Cut cut{0, rank};
  uint32_t known = 0;
  for (int shift = 24; shift >= 0; known |= 255U << shift, shift -= 8) {
    team.ForEach(256, [&](uint32_t bin) { shared.words[bin] = 0; });
    team.ForEach(count, [&](uint32_t i) {
      const uint32_t key = key_of(i, cut.key, shift);
      if ((key & known) == cut.key) team.Count(shared.words[key >> shift & 255]);
    });
    team.Scan(
        256, [&](uint32_t i) { return Weighed{shared.words[255 - i], 255 - i}; },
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

// Returns a magnitude that a few more than `kept` elements reach. The margin is four standard
// deviations where a quad's elements are independent, and two where they are all alike.
template <typename Team>
BANYAN_DEVICE uint32_t SampleThreshold(Team& team, const kernels::EncodeTask& task) {
  using kernels::kSamples;
  const float expected = static_cast<float>(task.kept) / static_cast<float>(task.count) * kSamples;
  const auto rank = static_cast<uint32_t>(expected + 4 * sqrtf(expected) + 4);
  if (task.count < kSamples || rank > kSamples) return kMinChosen;
  uint32_t* const samples = team.shared().stage;
  team.ForEach(kSamples, [&](uint32_t i) {
    samples[i] = Magnitude(OwedAt(task, kernels::PlaceOfSample(i, task.count)));
  });
  return Larger(
      FindCut(team, kSamples, rank, [&](uint32_t i, uint32_t, int) { return samples[i]; }).key,
      kMinChosen);
}

// Gathers the elements at or above `threshold`, surveys the chunk, and folds the one-pass tiles.
template <typename Team>
BANYAN_DEVICE void GatherCandidates(Team& team, const kernels::EncodeTask& task, uint32_t threshold,
                                    Entries& entries) {
  ForPages(task, [&](Run tile) {
    const Owed owed(task, tile);
    WithEvenness(TakesOnePass(task, tile), [&](auto even) {
      owed.ForEach<decltype(even)::value>(team, [&](uint32_t quad, const Owed::Worked& worked) {
        owed.Survey(team, quad, worked);
        if (decltype(even)::value) owed.Fold<true>(quad, worked);
        Entries::Stage(team.shared(), quad, worked.owed,
                       MaskOf([&](int i) { return Magnitude(worked.owed.at[i]) >= threshold; }));
      });
    });
    entries.AddStaged(team, tile);
  });
}

// Keeps the `kept` largest of `count`, in order. `entry_of` gives a value, with its index in the
// high half.
template <typename Team, typename KeyOf, typename EntryOf>
BANYAN_DEVICE void KeepLargest(Team& team, uint32_t count, uint32_t kept, const KeyOf& key_of,
                               const EntryOf& entry_of, Entries& entries) {
  Cut cut = count > kept ? FindCut(team, count, kept, key_of) : Cut{0, 0};
  if (cut.key < kMinChosen) cut = {kMinChosen - 1, 0};
  // The low half of a weight counts those above the cut, and the high half those at it.
  const uint64_t total = team.Scan(
      count,
      [&](uint32_t i) {
        const uint64_t entry = entry_of(i);
        const uint32_t key = entry & 0x7fffffff;
        return Weighed{key == cut.key ? uint64_t{1} << 32 : uint64_t{key > cut.key ? 1U : 0U},
                       entry};
      },
      [&](uint32_t /*i*/, Weighed own, uint64_t before) {
        const auto ties = static_cast<uint32_t>(before >> 32);
        if (own.weight == 0 || (own.weight > 1 && ties >= cut.ties)) return;
        entries.Set(static_cast<uint32_t>(before) + Smaller(ties, cut.ties), own.note >> 32,
                    own.note);
      });
  entries.count = static_cast<uint32_t>(total) + Smaller(total >> 32, cut.ties);
}

// `entries` are the candidates at `threshold`. If they are too few or too many, all of the chunk is
// ranked instead.
template <typename Team>
BANYAN_DEVICE void ChooseLargest(Team& team, const kernels::EncodeTask& task, uint32_t threshold,
                                 Entries& entries) {
  const bool misled =
      entries.count > entries.capacity || (entries.count < task.kept && threshold != kMinChosen);
  const auto value_of = [&](uint32_t i) { return misled ? OwedAt(task, i) : entries.ValueOf(i); };
  // The high halves of the first keys stay in shared memory, and rule out nearly all of them.
  constexpr uint32_t kInStage = 2 * kernels::kTile;
  const auto high = [&shared = team.shared()](uint32_t i) -> uint16_t& {
    return i < kInStage ? reinterpret_cast<uint16_t*>(shared.stage)[i]
                        : shared.places[i - kInStage];
  };
  const uint32_t held = misled ? 0 : Smaller(entries.count, kInStage + kernels::kTile);
  team.ForEach(held, [&](uint32_t i) { high(i) = Magnitude(value_of(i)) >> 16; });
  KeepLargest(
      team, misled ? task.count : entries.count, task.kept,
      [&](uint32_t i, uint32_t found, int shift) {
        const bool suffices = i < held && (shift >= 16 || high(i) != found >> 16);
        return suffices ? uint32_t{high(i)} << 16 : Magnitude(value_of(i));
      },
      [&](uint32_t i) {
        return uint64_t{misled ? i : entries.IndexOf(i)} << 32 |
               std::bit_cast<uint32_t>(value_of(i));
      },
      entries);
}

// Updates the feedback, once `entries` have been sent.
template <typename Team>
BANYAN_DEVICE void SettleLargest(Team& team, const kernels::EncodeTask& task,
                                 const Entries& entries) {
  ForPages(task, [&](Run tile) {
    if (TakesOnePass(task, tile) || (task.estimate && !task.momentum)) return;
    const Owed owed(task, tile);
    owed.ForEach<false>(
        team, [&](uint32_t quad, const Owed::Worked& worked) { owed.Fold<false>(quad, worked); });
  });
  if (!task.estimate) StateOf(task).Commit(team);
  MomentumOf(task).Commit(team);
  team.ForEach(entries.count, [&](uint32_t entry) {
    const float owed = entries.ValueOf(entry);
    const float sent = RoundTo(kernels::ElementType::kBFloat16, owed);
    const Array state = StateOf(task).Element(entries.IndexOf(entry));
    state.Set(0, task.estimate ? AddDecoded(task.type, state.Get(0), sent) : owed - sent);
  });
}

}  // namespace banyan::gpu
