// A DecodeTask. The message crosses the bus once, into scratch memory.
#pragma once

#include "kernels/gpu/listing.h"

namespace banyan::gpu {

template <typename Team>
BANYAN_DEVICE void DecodeZeroBlocks(Team& team, const kernels::DecodeTask& task) {
  const auto* map = reinterpret_cast<const uint32_t*>(task.scratch + kCountBytes);
  const std::byte* kept = task.scratch + kCountBytes + kernels::BlockMapBytes(task.count);
  auto* kept_before =
      reinterpret_cast<uint32_t*>(task.scratch + kernels::RoundUpTo16(task.message_bytes));
  team.Scan(
      kernels::BlockMapBytes(task.count) / 4,
      [&](uint32_t word) { return Weighed{CountBits(map[word]), 0}; },
      [&](uint32_t word, Weighed /*own*/, uint64_t before) { kept_before[word] = before; });
  const uint32_t block_bytes = 64 * kernels::FloatSize(task.type);
  const uint32_t dense_bytes = task.count * kernels::FloatSize(task.type);
  team.ForEach((dense_bytes + 15) / 16, [&](uint32_t i) {
    const uint32_t block = 16 * i / block_bytes;
    const uint32_t bit = 1U << block % 32;
    const uint32_t place = kept_before[block / 32] + CountBits(map[block / 32] & (bit - 1));
    const int left = static_cast<int>(dense_bytes - 16 * i);
    const bool present = (map[block / 32] & bit) != 0;
    Write(Read<4>(kept + place * block_bytes + 16 * i % block_bytes, present ? left : 0),
          task.target + 16 * i, left);
  });
}

// A list changes some elements of the estimate, or of zeros.
template <typename Team>
BANYAN_DEVICE void DecodeList(Team& team, const kernels::DecodeTask& task) {
  std::byte* base = task.estimate != nullptr ? task.estimate : task.target;
  const Array into(base, task.type, task.count);
  if (task.estimate == nullptr) {
    team.ForEach(OctetsIn(task.count),
                 [&](uint32_t octet) { into.Store(Place::Whole(octet), {}); });
  }
  const bool sparse = task.codec == kernels::Codec::kSparse;
  ReadList(team, task.scratch, task.message_bytes,
           sparse ? kernels::ElementType::kBFloat16 : task.type,
           [&](const Array& values, uint32_t entry, uint32_t index) {
             if (!sparse) return into.SetBits(index, values.Bits(entry));
             into.Set(index, AddDecoded(task.type, into.Get(index), values.Get(entry)));
           });
  if (task.estimate != nullptr && task.target != nullptr) {
    CopyBytes(team, task.estimate, task.target, task.count * kernels::FloatSize(task.type));
  }
}

// The codecs that have something for every element.
template <typename Team>
BANYAN_DEVICE void DecodeAll(Team& team, const kernels::DecodeTask& task) {
  const bool blocks = BlockCodes::Serves(task.codec);
  const BlockCodes format(task.scratch + kCountBytes, task.codec, task.count);
  const Array halves(task.scratch + kCountBytes, kernels::HalfTypeOf(task.codec), task.count);
  const Array estimate(task.estimate, task.type, task.count);
  const Array target(task.target, task.type, task.count);
  team.ForEach(format.octets(), [&](uint32_t octet) {
    const Place place = format.PlaceOf(octet);
    const Octet decoded =
        blocks ? format.Decode(format.Get(octet), format.scale(octet)) : halves.Load(place);
    const Octet before = task.estimate != nullptr ? estimate.Load(place) : Octet{};
    const Octet after =
        Octet::Of([&](int i) { return AddDecoded(task.type, before.at[i], decoded.at[i]); });
    if (task.estimate != nullptr) estimate.Store(place, after);
    if (task.target != nullptr) target.Store(place, after);
  });
}

template <typename Team>
BANYAN_DEVICE void Run(Team& team, const kernels::DecodeTask& task) {
  const uint32_t bytes = task.message_bytes;
  if (task.codec == kernels::Codec::kDense && task.estimate == nullptr) {
    return CopyBytes(team, task.message, task.target, bytes);
  }
  CopyBytes(team, task.message, task.scratch, bytes);
  if (task.codec == kernels::Codec::kZeroBlocks) return DecodeZeroBlocks(team, task);
  if (task.codec == kernels::Codec::kSparse || task.codec == kernels::Codec::kChanges)
    return DecodeList(team, task);
  if (task.codec != kernels::Codec::kDense) return DecodeAll(team, task);
  if (Array(task.scratch, task.type, task.count).Largest(team) <= Magnitude(kernels::kMaxLossy)) {
    CopyBytes(team, task.scratch, task.estimate, bytes);
  }
  if (task.target != nullptr) CopyBytes(team, task.scratch, task.target, bytes);
}

}  // namespace banyan::gpu
