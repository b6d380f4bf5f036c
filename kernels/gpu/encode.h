// An EncodeTask. A message is put together in scratch memory, and crosses the bus in one copy of
// whole words. The encoders return its bytes, or 0 where it would be no shorter than the dense one.
#pragma once

#include "kernels/gpu/listing.h"

namespace banyan::gpu {

BANYAN_DEVICE uint32_t DenseBytes(const kernels::EncodeTask& task) {
  return task.count * kernels::FloatSize(task.type);
}

// The second half of the scratch memory. The first holds the message, and before that candidates.
BANYAN_DEVICE uint32_t* SpareWords(const kernels::EncodeTask& task) {
  return reinterpret_cast<uint32_t*>(task.scratch + kernels::RoundUpTo16(4 * task.count));
}

// In [0, 1), and the same as the processor's.
BANYAN_DEVICE float Noise(uint32_t index, uint32_t seed) {
  const uint32_t bits = (index + seed) * kernels::kNoiseStep;
  return static_cast<float>((bits ^ bits >> 15) * kernels::kNoiseMix >> 16) * 0x1p-16F;
}

BANYAN_DEVICE uint64_t CodesOf(const BlockCodes& format, Place place, const Octet& values,
                               uint16_t scale, uint32_t seed) {
  const auto zero = static_cast<float>(kernels::ZeroCode(format.width()));
  const float inverse = scale == 0 ? 0 : 1 / kernels::FromScale(scale);
  uint64_t codes = 0;
  BANYAN_UNROLL
  for (int i = 0; i < 8; ++i) {
    uint32_t code = values.at[i] < 0 ? 1 : 0;
    if (format.width() != kernels::CodeWidth::kSign) {
      const float raised = fmaf(values.at[i], inverse, Noise(place.IndexOf(i), seed) + zero);
      code = static_cast<int>(fminf(raised, 2 * zero));
    }
    codes |= uint64_t{code} << format.ShiftOf(i);
  }
  return codes;
}

template <typename Team>
BANYAN_DEVICE uint32_t EncodeBlocks(Team& team, const kernels::EncodeTask& task, const Owed& owed) {
  const BlockCodes format(task.scratch + kCountBytes, task.codec, task.count);
  const uint32_t bytes = kCountBytes + kernels::QuantizedBytes(format.width(), task.count);
  if (bytes >= DenseBytes(task)) return 0;
  const bool signs = format.width() == kernels::CodeWidth::kSign;
  const auto merge = [signs](float a, float b) { return signs ? a + b : fmaxf(a, b); };
  struct Eighth {
    Owed::Loaded loaded;
    float part;
  };
  team.InEights(
      format.octets(),
      [&](uint32_t octet) {
        Eighth eighth{owed.Load(format.PlaceOf(octet)), 0};
        BANYAN_UNROLL
        for (const float value : eighth.loaded.owed.at)
          eighth.part = merge(eighth.part, fabsf(value));
        return eighth;
      },
      merge,
      [&](uint32_t octet, const Eighth& eighth, float merged) {
        const uint32_t left = task.count - octet / 8 * 64;
        const uint16_t scale = kernels::ToScale(
            signs ? merged / static_cast<float>(left < 64 ? left : 64)
                  : merged * (1 / static_cast<float>(kernels::ZeroCode(format.width()))));
        const Place place = format.PlaceOf(octet);
        const uint64_t codes = CodesOf(format, place, eighth.loaded.owed, scale, task.seed);
        if (octet % 8 == 0) format.scale(octet) = scale;
        format.Set(octet, codes);
        owed.Settle(place, eighth.loaded, format.Decode(codes, scale));
      });
  return bytes;
}

template <typename Team>
BANYAN_DEVICE uint32_t EncodeHalves(Team& team, const kernels::EncodeTask& task, const Owed& owed) {
  const uint32_t bytes = kCountBytes + 2 * task.count;
  if (bytes >= DenseBytes(task)) return 0;
  const kernels::ElementType half = kernels::HalfTypeOf(task.codec);
  const Array body(task.scratch + kCountBytes, half, task.count);
  team.ForEach(OctetsIn(task.count), [&](uint32_t octet) {
    const Place place = Place::Whole(octet);
    const Owed::Loaded loaded = owed.Load(place);
    body.Store(place, loaded.owed);
    owed.Settle(place, loaded, Octet::Of([&](int i) { return RoundTo(half, loaded.owed.at[i]); }));
  });
  return bytes;
}

template <typename Team>
BANYAN_DEVICE uint32_t EncodeSparse(Team& team, const kernels::EncodeTask& task, Owed& owed) {
  const uint32_t entries =
      ChooseLargest(team, owed, task.count, task.kept, reinterpret_cast<uint32_t*>(task.scratch),
                    SpareWords(task));
  return WriteList(team, SpareWords(task), entries, kernels::ElementType::kBFloat16,
                   DenseBytes(task), task.scratch,
                   [&](const Array& values, uint32_t entry, uint32_t index) {
                     const float sent = RoundTo(kernels::ElementType::kBFloat16, owed.Get(index));
                     values.Set(entry, sent);
                     owed.Settle(index, sent);
                   });
}

template <typename Team>
BANYAN_DEVICE uint32_t EncodeChanges(Team& team, const kernels::EncodeTask& task) {
  const Array now(task.values, task.type, task.count);
  const Array before(task.estimate, task.type, task.count);
  if (now.Largest(team) > Magnitude(kernels::kMaxLossy)) return 0;
  // Both are finite, so widening keeps different bits different.
  const uint32_t entries = Compact(team, task.count, SpareWords(task), [&](Place place) {
    const Octet a = now.Load(place);
    const Octet b = before.Load(place);
    uint32_t mask = 0;
    BANYAN_UNROLL
    for (int i = 0; i < 8; ++i) {
      mask |= (std::bit_cast<uint32_t>(a.at[i]) != std::bit_cast<uint32_t>(b.at[i]) ? 1U : 0U) << i;
    }
    return mask;
  });
  return WriteList(team, SpareWords(task), entries, task.type, DenseBytes(task), task.scratch,
                   [&](const Array& values, uint32_t entry, uint32_t index) {
                     values.SetBits(entry, now.Bits(index));
                   });
}

template <typename Team>
BANYAN_DEVICE uint32_t EncodeZeroBlocks(Team& team, const kernels::EncodeTask& task) {
  const uint32_t blocks = kernels::BlocksIn(task.count);
  const uint32_t block_bytes = 64 * kernels::FloatSize(task.type);
  const uint32_t dense_bytes = DenseBytes(task);
  const auto left_at = [&](uint32_t offset) { return static_cast<int>(dense_bytes - offset); };
  // Each block's word first says whether it is kept, and then where in the message it goes, or 0.
  uint32_t* places = SpareWords(task);
  team.ForEach(blocks, [&](uint32_t block) { places[block] = 0; });
  team.ForEach((dense_bytes + 15) / 16, [&](uint32_t i) {
    const Words<4> words = Read<4>(task.values + 16 * i, left_at(16 * i));
    // Threads that race here write the same value.
    if ((words.at[0] | words.at[1] | words.at[2] | words.at[3]) != 0)
      places[16 * i / block_bytes] = 1;
  });
  const uint32_t head = kCountBytes + kernels::BlockMapBytes(task.count);
  const uint32_t bytes =
      head +
      team.Scan(
          blocks,
          [&](uint32_t block) {
            const uint32_t left = left_at(block * block_bytes);
            return Weighed{uint64_t{places[block]} * (left < block_bytes ? left : block_bytes), 0};
          },
          [&](uint32_t block, Weighed own, uint64_t before) {
            if (own.weight != 0) places[block] = head + before;
          });
  if (bytes >= dense_bytes) return 0;
  team.ForEach(kernels::BlockMapBytes(task.count) / 4, [&](uint32_t word) {
    uint32_t bits = 0;
    for (uint32_t i = 0; i < 32 && 32 * word + i < blocks; ++i)
      bits |= (places[32 * word + i] != 0 ? 1U : 0U) << i;
    reinterpret_cast<uint32_t*>(task.scratch + kCountBytes)[word] = bits;
  });
  team.ForEach((dense_bytes + 15) / 16, [&](uint32_t i) {
    const uint32_t place = places[16 * i / block_bytes];
    if (place == 0) return;
    Write(Read<4>(task.values + 16 * i, left_at(16 * i)),
          task.scratch + place + 16 * i % block_bytes, left_at(16 * i));
  });
  return bytes;
}

template <typename Team>
BANYAN_DEVICE void Smooth(Team& team, const kernels::EncodeTask& task) {
  const Array values(task.values, task.type, task.count);
  const Array mean(task.momentum, kernels::ElementType::kFloat32, task.count);
  team.ForEach(OctetsIn(task.count), [&](uint32_t octet) {
    const Octet fresh = values.Load(Place::Whole(octet));
    const Octet old = mean.Load(Place::Whole(octet));
    mean.Store(Place::Whole(octet), Octet::Of([&](int i) {
                 return fmaf(fresh.at[i], kernels::kMomentumStep,
                             old.at[i] * (1 - kernels::kMomentumStep));
               }));
  });
}

template <typename Team>
BANYAN_DEVICE void WriteHistogram(Team& team, const kernels::EncodeTask& task, const Owed& owed) {
  uint32_t* bins = team.shared().bins;
  const uint32_t stride = kernels::HistogramStride(task.count);
  team.ForEach(kernels::kBins, [&](uint32_t bin) { bins[bin] = 0; });
  team.ForEach((task.count + stride - 1) / stride,
               [&](uint32_t i) { team.Count(bins[kernels::BinOf(owed.Get(i * stride))]); });
  team.ForEach(kernels::kBins, [&](uint32_t bin) { task.histogram[bin] = bins[bin]; });
}

// Straight to `out`. An estimate becomes the values. A residual is sent whole, but for what lies
// beyond the type's range.
template <typename Team>
BANYAN_DEVICE void SendDense(Team& team, const kernels::EncodeTask& task, const Owed& owed,
                             bool fits) {
  const Array out(task.out, task.type, task.count);
  team.ForEach(OctetsIn(task.count), [&](uint32_t octet) {
    const Place place = Place::Whole(octet);
    const Owed::Loaded loaded = owed.Load(place);
    if (task.estimate != nullptr) {
      out.Store(place, loaded.values);
      return owed.state().Store(place, loaded.values);
    }
    const Octet sent = Octet::Of(
        [&](int i) { return RoundTo(task.type, ClampToSent(task.type, loaded.owed.at[i])); });
    out.Store(place, sent);
    owed.Settle(place, loaded,
                Octet::Of([&](int i) { return fits ? loaded.owed.at[i] : sent.at[i]; }));
  });
}

// Gives no bytes where the values must go as they are, and no state has changed.
template <typename Team>
BANYAN_DEVICE kernels::EncodeResult EncodeWithFeedback(Team& team,
                                                       const kernels::EncodeTask& task) {
  constexpr uint32_t kRefused = UINT32_MAX;
  if (task.momentum != nullptr) {
    if (Array(task.values, task.type, task.count).Largest(team) > Magnitude(kernels::kMaxLossy))
      return {};
    Smooth(team, task);
  }
  Owed owed(task);
  // One pass checks the values, and finds the range of what is owed.
  const uint32_t largest = team.Max(OctetsIn(task.count), [&](uint32_t octet) {
    const Owed::Loaded loaded = owed.Load(Place::Whole(octet));
    return loaded.values.Largest() > Magnitude(kernels::kMaxLossy) ? kRefused
                                                                   : loaded.owed.Largest();
  });
  if (largest == kRefused) return {};

  const bool lossy = kernels::IsLossy(task.codec);
  kernels::EncodeResult result{0, task.codec, false,
                               task.histogram != nullptr && (lossy || task.residual != nullptr)};
  if (result.sampled) WriteHistogram(team, task, owed);
  if (lossy && largest <= Magnitude(kernels::LargestEncoded(task.codec, task.type))) {
    result.bytes = task.codec == kernels::Codec::kSparse ? EncodeSparse(team, task, owed)
                   : BlockCodes::Serves(task.codec)      ? EncodeBlocks(team, task, owed)
                                                         : EncodeHalves(team, task, owed);
    if (result.bytes != 0) return result;
  }
  const bool fits = largest <= Magnitude(kernels::LargestSent(task.type));
  SendDense(team, task, owed, fits);
  return {DenseBytes(task), kernels::Codec::kDense, fits && task.residual != nullptr,
          result.sampled};
}

template <typename Team>
BANYAN_DEVICE void Run(Team& team, const kernels::EncodeTask& task) {
  kernels::EncodeResult result{0, task.codec};
  if (task.codec == kernels::Codec::kZeroBlocks) {
    result.bytes = EncodeZeroBlocks(team, task);
  } else if (task.codec == kernels::Codec::kChanges) {
    result.bytes = EncodeChanges(team, task);
  } else if (task.residual != nullptr || task.estimate != nullptr) {
    result = EncodeWithFeedback(team, task);
  }
  if (result.bytes == 0) {
    result = {DenseBytes(task), kernels::Codec::kDense};
    CopyBytes(team, task.values, task.out, result.bytes);
  } else if (result.codec != kernels::Codec::kDense) {
    team.ForEach(1, [&](uint32_t) { *reinterpret_cast<uint32_t*>(task.scratch) = task.count; });
    CopyBytes(team, task.scratch, task.out, result.bytes);
  }
  team.ForEach(1, [&](uint32_t) { *task.result = result; });
}

}  // namespace banyan::gpu
