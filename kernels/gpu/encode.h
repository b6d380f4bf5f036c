// These kernels do the part of an EncodeTask that needs the whole chunk, once its slices have run.
#pragma once

#include "kernels/gpu/encode_tiles.h"
#include "kernels/gpu/top_k.h"

namespace banyan::gpu {

// The functions here give a result with no bytes where the values must go as they are.

template <typename Team>
BANYAN_DEVICE kernels::EncodeResult EncodeChanges(Team& team, const kernels::EncodeTask& task) {
  Entries entries(task);
  ForTiles({0, task.count}, [&](Run tile) {
    const Array now = tile.In(task.values, task.type);
    const Array before = tile.In(task.common, task.type);
    struct Both {
      Raw now;
      Raw before;
    };
    team.Stream(
        QuadsIn(tile.count),
        [&](uint32_t quad) { return Both{now.Load<false>(quad), before.Load<false>(quad)}; },
        [&](uint32_t quad, const Both& both) {
          const Quad a = Widen(now.type(), both.now);
          const Quad b = Widen(now.type(), both.before);
          team.Raise(a.Largest());
          // Where both are finite, widening keeps different bits different.
          Entries::Stage(team.shared(), quad, a, MaskOf([&](int i) {
                           return std::bit_cast<uint32_t>(a.at[i]) !=
                                  std::bit_cast<uint32_t>(b.at[i]);
                         }));
        });
    entries.AddStaged(team, tile);
  });
  if (team.TakeLargest() > Magnitude(kernels::kMaxLossy)) return {};
  return {kernels::MessageOffset(task.codec, task.count), WriteList(team, task, entries, task.type),
          task.codec};
}

// Kept blocks are written as they are found. If all are kept, they form the dense message.
template <typename Team>
BANYAN_DEVICE kernels::EncodeResult EncodeZeroBlocks(Team& team, const kernels::EncodeTask& task) {
  Shared& shared = team.shared();
  auto* const staged = reinterpret_cast<Raw*>(shared.stage);
  std::byte* const message = MessageOf(task);
  const uint32_t head = kernels::HeadBytes(task.codec, task.count);
  const uint32_t size = kernels::FloatSize(task.type);
  uint32_t kept = 0;
  ForTiles({0, task.count}, [&](Run tile) {
    const Array values = tile.In(task.values, task.type);
    const uint32_t blocks = kernels::BlocksIn(tile.count);
    // A block's word first says whether it is kept, and then one more than where it goes.
    uint32_t* const places = shared.words;
    team.ForEach(64, [&](uint32_t block) { places[block] = 0; });
    team.Stream(
        QuadsIn(tile.count), [&](uint32_t quad) { return values.Load<false>(quad); },
        [&](uint32_t quad, const Raw& raw) {
          staged[quad] = raw;
          if ((raw.at[0] | raw.at[1] | raw.at[2] | raw.at[3]) != 0) team.Count(places[quad / 16]);
        });
    const auto own = static_cast<uint32_t>(team.Scan(
        blocks,
        [&](uint32_t block) {
          return Weighed{places[block] != 0 ? Run::Of(block, 64, tile.count).count : 0, 0};
        },
        [&](uint32_t block, Weighed elements, uint64_t before) {
          places[block] = elements.weight != 0 ? before + 1 : 0;
        }));
    const Array out = Run{kept, own}.In(message + head, task.type);
    team.ForEach(QuadsIn(tile.count), [&](uint32_t quad) {
      if (const uint32_t place = places[quad / 16]; place != 0)
        out.Store<false>((place - 1) / 4 + quad % 16, staged[quad]);
    });
    team.ForEach((blocks + 31) / 32, [&](uint32_t word) {
      uint32_t bits = 0;
      for (uint32_t i = 0; i < 32; ++i) bits |= (places[32 * word + i] != 0 ? 1U : 0U) << i;
      Put(message + kernels::kCountBytes + tile.first / 512 + 4 * word, bits);
    });
    kept += own;
  });
  const auto offset = static_cast<uint32_t>(message - task.out);
  if (kept == task.count) return {offset + head, task.dense_bytes(), kernels::Codec::kDense};
  const uint32_t bytes = head + kept * size;
  return {offset, bytes < task.dense_bytes() ? bytes : 0, task.codec};
}

template <typename Team>
BANYAN_DEVICE void GatherReports(Team& team, const kernels::EncodeTask& task) {
  const kernels::SliceReport* const reports = ReportsOf(task);
  team.ForEach(task.slices(),
               [&](uint32_t slice) { team.Raise(Fetch<uint32_t>(&reports[slice].largest)); });
  team.ForEach(IsSampled(task) ? kernels::kBins : 0, [&](uint32_t bin) {
    for (uint32_t slice = 0; slice < task.slices(); ++slice)
      team.shared().bins[bin] += Fetch<uint16_t>(&reports[slice].bins[bin]);
  });
}

template <typename Team>
BANYAN_DEVICE kernels::EncodeResult EncodeWithFeedback(Team& team,
                                                       const kernels::EncodeTask& task) {
  const bool sparse = task.codec == kernels::Codec::kSparse;
  Entries entries(task);
  const uint32_t threshold = sparse ? SampleThreshold(team, task) : 0;
  ClearBins(team, task);
  sparse ? GatherCandidates(team, task, threshold, entries) : GatherReports(team, task);
  const uint32_t largest = team.TakeLargest();
  if (largest == kRefused) return {};
  WriteBins(team, task, task.histogram);

  const bool in_range = largest <= Magnitude(kernels::LargestEncoded(task.codec, task.type));
  if (sparse && in_range) {
    ChooseLargest(team, task, threshold, entries);
    if (const uint32_t bytes = WriteList(team, task, entries, kernels::ElementType::kBFloat16);
        bytes != 0) {
      SettleLargest(team, task, entries);
      return {kernels::MessageOffset(task.codec, task.count), bytes, task.codec, false,
              IsSampled(task)};
    }
  }
  const Form form = !sparse && in_range && LikelyForm(task) == Form::kLossy ? Form::kLossy
                    : largest <= Magnitude(kernels::LargestSent(task.type)) ? Form::kDense
                                                                            : Form::kClamped;
  const bool foreseen = !sparse && form == LikelyForm(task);
  ForTiles({0, task.count}, [&](Run tile) {
    if (foreseen && TakesOnePass(task, tile)) return;
    EncodeTile<false>(team, task, tile, Owed(task, tile), form,
                      [](uint32_t, const Owed::Worked&) {});
  });
  StateOf(task).Commit(team);
  MomentumOf(task).Commit(team);
  if (form == Form::kLossy) {
    return {kernels::MessageOffset(task.codec, task.count), LossyBytes(task), task.codec, false,
            IsSampled(task)};
  }
  return {0, task.dense_bytes(), kernels::Codec::kDense, form == Form::kDense && task.residual,
          IsSampled(task)};
}

template <typename Team>
BANYAN_DEVICE void RunChunk(Team& team, const kernels::EncodeTask& task) {
  kernels::EncodeResult result;
  if (task.codec == kernels::Codec::kZeroBlocks) {
    result = EncodeZeroBlocks(team, task);
  } else if (task.codec == kernels::Codec::kChanges) {
    result = EncodeChanges(team, task);
  } else if (task.has_feedback()) {
    result = EncodeWithFeedback(team, task);
  }
  if (result.bytes == 0) {
    result = {0, task.dense_bytes(), kernels::Codec::kDense};
    CopyBytes(team, task.values, task.out, result.bytes);
  }
  team.ForEach(1, [&](uint32_t) {
    Put(task.result, result);
    if (result.codec == kernels::Codec::kDense) return;
    // An odd number of scales leaves the count aligned to two bytes only.
    Put(task.out + result.offset, static_cast<uint16_t>(task.count));
    Put(task.out + result.offset + 2, static_cast<uint16_t>(task.count >> 16));
  });
}

}  // namespace banyan::gpu
