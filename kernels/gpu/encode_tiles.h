// These kernels encode, a tile at a time, with the codecs that send every element. One pass reads
// the values and the feedback, finds their range, and writes the message and the new feedback.
#pragma once

#include "kernels/gpu/block_codes.h"
#include "kernels/gpu/owed.h"

namespace banyan::gpu {

// Returns the lossy message's size, or 0 if it would be no shorter than the dense one.
BANYAN_DEVICE uint32_t LossyBytes(const kernels::EncodeTask& task) {
  const uint32_t bits = task.codec == kernels::Codec::kSign   ? 1
                        : task.codec == kernels::Codec::kInt4 ? 4
                                                              : 8;
  const uint32_t bytes =
      kernels::HeadBytes(task.codec, task.count) +
      (kernels::HasBlocks(task.codec) ? kernels::BlocksIn(task.count) * 8 * bits : 2 * task.count);
  return kernels::IsLossy(task.codec) && bytes < task.dense_bytes() ? bytes : 0;
}

BANYAN_DEVICE std::byte* MessageOf(const kernels::EncodeTask& task) {
  return task.out + kernels::MessageOffset(task.codec, task.count);
}

// Returns noise in [0, 1), the same as the processor's kernel draws.
BANYAN_DEVICE float Noise(uint32_t index, uint32_t seed) {
  const uint32_t bits = (index + seed) * kernels::kNoiseStep;
  return static_cast<float>((bits ^ bits >> 15) * kernels::kNoiseMix >> 16) * 0x1p-16F;
}

BANYAN_DEVICE uint32_t Quantize(const BlockCodes& format, uint32_t first, const Quad& values,
                                uint16_t scale, uint32_t seed) {
  const float inverse = scale == 0 ? 0 : 1 / kernels::FromScale(scale);
  uint32_t codes = 0;
  BANYAN_UNROLL
  for (uint32_t i = 0; i < 4; ++i) {
    uint32_t code = values.at[i] < 0 ? 1 : 0;
    if (!format.signs()) {
      const float raised = fmaf(values.at[i], inverse, Noise(first + i, seed) + format.zero());
      code = static_cast<int>(fminf(raised, 2 * format.zero()));
    }
    codes |= (code & 0xff) << 8 * i;
  }
  return codes;
}

template <bool kEven, typename Team, typename Look>
BANYAN_DEVICE void EncodeBlocks(Team& team, const kernels::EncodeTask& task, Run tile,
                                const Owed& owed, const Look& look) {
  const BlockCodes format(MessageOf(task), task.codec, task.count, tile);
  const uint32_t seed = task.seed;
  const auto merge = [&](float a, float b) { return format.signs() ? a + b : fmaxf(a, b); };
  team.InSixteens(
      format.quads(), [&](uint32_t quad) { return owed.Load<kEven>(quad); },
      [&](uint32_t quad, const Owed::Loaded& loaded) {
        Owed::Worked worked = owed.Work(loaded);
        look(quad, worked);
        BANYAN_UNROLL
        for (const float value : worked.owed.at) worked.part = merge(worked.part, fabsf(value));
        return worked;
      },
      merge,
      [&](uint32_t quad, const Owed::Worked& worked, float merged) {
        const uint16_t scale = kernels::ToScale(
            format.signs() ? merged / static_cast<float>(Smaller(tile.count - quad / 16 * 64, 64))
                           : merged * (1 / format.zero()));
        const uint32_t codes = Quantize(format, tile.first + 4 * quad, worked.owed, scale, seed);
        team.shared().stage[quad] = codes;
        if (quad % 16 == 0) team.shared().scales[quad / 16] = scale;
        owed.Settle<kEven>(quad, worked, format.Decode(codes, scale));
      });
  format.Write(team);
}

// A Form says how a tile is sent.
enum class Form {
  kLossy,
  // An estimate becomes the values, and a residual is sent whole.
  kDense,
  // What lies beyond the type's range stays in the residual.
  kClamped,
};

// look(quad, worked) sees each quad first.
template <bool kEven, typename Team, typename Look>
BANYAN_DEVICE void EncodeTile(Team& team, const kernels::EncodeTask& task, Run tile,
                              const Owed& owed, Form form, const Look& look) {
  if (form == Form::kLossy && kernels::HasBlocks(task.codec))
    return EncodeBlocks<kEven>(team, task, tile, owed, look);
  const kernels::ElementType type =
      form == Form::kLossy ? kernels::HalfTypeOf(task.codec) : task.type;
  const Array out =
      tile.In(form == Form::kLossy ? MessageOf(task) + kernels::kCountBytes : task.out, type);
  const bool follows = static_cast<bool>(task.estimate);
  owed.ForEach<kEven>(team, [&](uint32_t quad, const Owed::Worked& worked) {
    look(quad, worked);
    if (form != Form::kLossy && follows) {
      out.Store<kEven>(quad, worked.values);
      return owed.Keep<kEven>(quad, worked, worked.values);
    }
    const Raw sent = Narrow(type, Quad::Of([&](int i) {
                              return form == Form::kLossy ? worked.owed.at[i]
                                                          : ClampToSent(type, worked.owed.at[i]);
                            }));
    out.Store<kEven>(quad, sent);
    owed.Settle<kEven>(quad, worked, form == Form::kDense ? worked.owed : Widen(type, sent));
  });
}

// The slices send their tiles in the form that the chunk will have unless its values are out of
// range.
BANYAN_DEVICE Form LikelyForm(const kernels::EncodeTask& task) {
  return LossyBytes(task) != 0 ? Form::kLossy : Form::kDense;
}

BANYAN_DEVICE kernels::SliceReport* ReportsOf(const kernels::EncodeTask& task) {
  return reinterpret_cast<kernels::SliceReport*>(task.scratch);
}

template <typename Team>
BANYAN_DEVICE void RunSlice(Team& team, const kernels::EncodeTask& task, uint32_t slice) {
  ClearBins(team, task);
  const Run all = Run::Of(slice, kernels::kSlice, task.count);
  // The pages are looked up together, and their addresses take no registers.
  static_assert(sizeof(Owed) * kernels::kSlice / kernels::kTile <= sizeof(Shared::tiles));
  auto* const tiles = reinterpret_cast<Owed*>(team.shared().tiles);
  team.ForEach((all.count + kernels::kTile - 1) / kernels::kTile, [&](uint32_t i) {
    tiles[i] = Owed(task, Run::Of(all.first / kernels::kTile + i, kernels::kTile, task.count));
  });
  ForTiles(all, [&](Run tile) {
    const Owed& owed = tiles[(tile.first - all.first) / kernels::kTile];
    const auto survey = [&](uint32_t quad, const Owed::Worked& worked) {
      owed.Survey(team, quad, worked);
    };
    if (!TakesOnePass(task, tile)) return owed.ForEach<false>(team, survey);
    EncodeTile<true>(team, task, tile, owed, LikelyForm(task), survey);
  });
  const uint32_t largest = team.TakeLargest();
  team.ForEach(1, [&](uint32_t) { Put(&ReportsOf(task)[slice].largest, largest); });
  WriteBins(team, task, ReportsOf(task)[slice].bins);
}

}  // namespace banyan::gpu
