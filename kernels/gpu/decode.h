// These kernels run a DecodeTask. The message crosses the bus once, and stops in shared memory.
#pragma once

#include "kernels/gpu/block_codes.h"
#include "kernels/gpu/listing.h"

namespace banyan::gpu {

// A Destination has the two arrays that a run's values go to. Either may be null.
struct Destination {
  BANYAN_DEVICE Destination(const kernels::DecodeTask& task, Run run)
      : estimate(run.In(task.estimate, task.type)), target(run.In(task.target, task.type)) {}

  BANYAN_DEVICE bool even() const { return estimate.even() && target.even(); }

  template <bool kEven>
  BANYAN_DEVICE Raw Before(uint32_t quad) const {
    return estimate ? estimate.Load<kEven>(quad) : Raw{};
  }
  template <bool kEven>
  BANYAN_DEVICE void Replace(uint32_t quad, const Raw& values) const {
    if (estimate) estimate.Store<kEven>(quad, values);
    if (target) target.Store<kEven>(quad, values);
  }
  template <bool kEven>
  BANYAN_DEVICE void Add(uint32_t quad, const Raw& before, const Quad& decoded) const {
    const kernels::ElementType type = target.type();
    const Quad old = Widen(type, before);
    Replace<kEven>(
        quad,
        Narrow(type, Quad::Of([&](int i) { return AddDecoded(type, old.at[i], decoded.at[i]); })));
  }

  Array estimate;
  Array target;
};

template <bool kEven, typename Team>
BANYAN_DEVICE void DecodeBlocks(Team& team, const kernels::DecodeTask& task, Run slice) {
  const Shared& shared = team.shared();
  ForTiles(slice, [&](Run tile) {
    const BlockCodes format(task.message, task.codec, task.count, tile);
    const Destination to(task, tile);
    format.Read(team);
    team.Stream(
        QuadsIn(tile.count), [&](uint32_t quad) { return to.Before<kEven>(quad); },
        [&](uint32_t quad, const Raw& before) {
          to.Add<kEven>(quad, before,
                        format.Decode(format.CodesOf(shared, quad), shared.scales[quad / 16]));
        });
  });
}

template <bool kEven, typename Team>
BANYAN_DEVICE void DecodeHalves(Team& team, const kernels::DecodeTask& task, Run slice) {
  const Array halves =
      slice.In(task.message + kernels::kCountBytes, kernels::HalfTypeOf(task.codec));
  const Destination to(task, slice);
  struct Both {
    Raw sent;
    Raw before;
  };
  team.Stream(
      QuadsIn(slice.count),
      [&](uint32_t quad) { return Both{halves.Load<kEven>(quad), to.Before<kEven>(quad)}; },
      [&](uint32_t quad, const Both& both) {
        to.Add<kEven>(quad, both.before, Widen(halves.type(), both.sent));
      });
}

template <bool kEven, typename Team>
BANYAN_DEVICE void DecodeZeroBlocks(Team& team, const kernels::DecodeTask& task, Run slice) {
  constexpr uint32_t kWordElements = 32 * 64;
  Shared& shared = team.shared();
  // For each of the slice's words of the map, these hold the word and the blocks kept before it.
  uint32_t* const map = shared.words;
  uint32_t* const kept_before = shared.words + kernels::kSlice / kWordElements;
  const uint32_t first_word = slice.first / kWordElements;
  team.Scan(
      kernels::BlockMapBytes(slice.first + slice.count) / 4,
      [&](uint32_t word) {
        const auto bits = Fetch<uint32_t>(task.message + kernels::kCountBytes + 4 * word);
        return Weighed{CountBits(bits), bits};
      },
      [&](uint32_t word, Weighed own, uint64_t before) {
        if (word < first_word) return;
        map[word - first_word] = own.note;
        kept_before[word - first_word] = before;
      });
  const uint32_t head = kernels::HeadBytes(task.codec, task.count);
  const Array kept(task.message + head, task.type,
                   (task.message_bytes - head) / kernels::FloatSize(task.type));
  const Array target = slice.In(task.target, task.type);
  team.Stream(
      QuadsIn(slice.count),
      [&](uint32_t quad) {
        const uint32_t word = quad / 16 / 32;
        const uint32_t bit = 1U << quad / 16 % 32;
        if ((map[word] & bit) == 0) return Raw{};
        return kept.Load<kEven>((kept_before[word] + CountBits(map[word] & (bit - 1))) * 16 +
                                quad % 16);
      },
      [&](uint32_t quad, const Raw& values) { target.Store<kEven>(quad, values); });
}

// A dense message replaces the values. A list starts from the estimate, or from zeros.
template <bool kEven, typename Team>
BANYAN_DEVICE void DecodeWhole(Team& team, const kernels::DecodeTask& task, Run slice) {
  const bool dense = task.codec == kernels::Codec::kDense;
  const Array from = slice.In(dense ? task.message : task.estimate, task.type);
  const Destination to(task, slice);
  team.Stream(
      QuadsIn(slice.count), [&](uint32_t quad) { return from ? from.Load<kEven>(quad) : Raw{}; },
      [&](uint32_t quad, const Raw& values) {
        dense ? to.Replace<kEven>(quad, values) : to.target.Store<kEven>(quad, values);
      });
}

template <typename Team>
BANYAN_DEVICE void RunSlice(Team& team, const kernels::DecodeTask& task, uint32_t number) {
  const Run slice = Run::Of(number, kernels::kSlice, task.count);
  WithEvenness(Destination(task, slice).even(), [&](auto even) {
    if (kernels::HasBlocks(task.codec))
      return DecodeBlocks<decltype(even)::value>(team, task, slice);
    if (task.codec == kernels::Codec::kZeroBlocks)
      return DecodeZeroBlocks<decltype(even)::value>(team, task, slice);
    if (task.codec == kernels::Codec::kDense || kernels::IsList(task.codec))
      return DecodeWhole<decltype(even)::value>(team, task, slice);
    DecodeHalves<decltype(even)::value>(team, task, slice);
  });
}

template <typename Team>
BANYAN_DEVICE void RunChunk(Team& team, const kernels::DecodeTask& task) {
  const Destination to(task, {0, task.count});
  const bool sparse = task.codec == kernels::Codec::kSparse;
  ReadList(team, task.message, task.message_bytes,
           sparse ? kernels::ElementType::kBFloat16 : task.type,
           [&](const Array& values, uint32_t entry, uint32_t index) {
             uint32_t bits = values.Bits(entry);
             if (sparse) {
               const float sum = AddDecoded(task.type, to.estimate ? to.estimate.Get(index) : 0,
                                            kernels::FromScale(bits));
               bits = Narrow(task.type, {{sum}}).at[0];
             }
             if (to.estimate) to.estimate.SetBits(index, bits);
             if (to.target) to.target.SetBits(index, bits);
           });
}

}  // namespace banyan::gpu
