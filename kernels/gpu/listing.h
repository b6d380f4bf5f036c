// These functions write and read messages that list some elements, with their gaps as varints.
#pragma once

#include "kernels/gpu/elements.h"

namespace banyan::gpu {

// Entries holds the elements that may enter a list, in rising order, in a task's scratch memory.
// The list is put together behind them, since it is written a byte at a time.
struct Entries {
  explicit BANYAN_DEVICE Entries(const kernels::EncodeTask& task)
      : capacity(task.candidates()),
        indices(reinterpret_cast<uint32_t*>(task.scratch)),
        values(indices + kernels::RoundUpTo32(4 * capacity) / 4),
        message(task.scratch + 2 * kernels::RoundUpTo32(4 * capacity) +
                kernels::MessageOffset(task.codec, task.count)) {}

  BANYAN_DEVICE uint32_t IndexOf(uint32_t entry) const { return Fetch<uint32_t>(indices + entry); }
  BANYAN_DEVICE float ValueOf(uint32_t entry) const { return Fetch<float>(values + entry); }
  BANYAN_DEVICE void Set(uint32_t entry, uint32_t index, uint32_t bits) const {
    if (entry >= capacity) return;
    Put(indices + entry, index);
    Put(values + entry, bits);
  }

  // A team's callback stages each quad. AddStaged then adds the elements whose bits are in `mask`.
  static BANYAN_DEVICE void Stage(Shared& shared, uint32_t quad, const Quad& values,
                                  uint32_t mask) {
    reinterpret_cast<Words<4>*>(shared.stage)[quad] =
        Narrow(kernels::ElementType::kFloat32, values);
    shared.bytes[quad] = mask;
  }

  // Appends the staged elements. `count` goes on rising past the capacity.
  template <typename Team>
  BANYAN_DEVICE void AddStaged(Team& team, Run tile) {
    Shared& shared = team.shared();
    const uint32_t quads = QuadsIn(tile.count);
    const auto added = static_cast<uint32_t>(team.Scan(
        (quads + 3) / 4,
        [&](uint32_t group) {
          uint32_t mask = 0;
          BANYAN_UNROLL
          for (uint32_t i = 0; i < 4; ++i)
            mask |= 4 * group + i < quads ? uint32_t{shared.bytes[4 * group + i]} << 4 * i : 0;
          return Weighed{CountBits(mask), mask};
        },
        [&](uint32_t group, Weighed found, uint64_t before) {
          for (uint32_t i = 0; found.note >> i != 0; ++i) {
            if ((found.note >> i & 1) != 0) shared.places[before++] = 16 * group + i;
          }
        }));
    team.ForEach(added, [&](uint32_t i) {
      Set(count + i, tile.first + shared.places[i], shared.stage[shared.places[i]]);
    });
    count += added;
  }

  uint32_t capacity;
  uint32_t* indices;
  uint32_t* values;  // The values are the bits of float32s.
  std::byte* message;
  uint32_t count = 0;
};

template <typename Passes>
BANYAN_DEVICE uint32_t MaskOf(const Passes& passes) {
  return (passes(0) ? 1 : 0) | (passes(1) ? 2 : 0) | (passes(2) ? 4 : 0) | (passes(3) ? 8 : 0);
}

// Writes the task's message but for its count, with values of the type `listed`. Returns its size,
// or 0 if it would be no shorter than the dense one.
template <typename Team>
BANYAN_DEVICE uint32_t WriteList(Team& team, const kernels::EncodeTask& task,
                                 const Entries& entries, kernels::ElementType listed) {
  const uint32_t limit = task.dense_bytes();
  const uint32_t gaps_at = kernels::kListHeadBytes + entries.count * kernels::FloatSize(listed);
  if (gaps_at + entries.count >= limit) return 0;
  const Array values(entries.message + kernels::kListHeadBytes, listed, entries.count);
  const uint32_t bytes =
      gaps_at + team.Scan(
                    entries.count,
                    [&](uint32_t entry) {
                      values.Set(entry, entries.ValueOf(entry));
                      const uint32_t gap = entries.IndexOf(entry) -
                                           (entry == 0 ? 0 : entries.IndexOf(entry - 1) + 1);
                      uint64_t length = 1;
                      while (gap >> 7 * length != 0) ++length;
                      return Weighed{length, gap};
                    },
                    [&](uint32_t /*entry*/, Weighed gap, uint64_t before) {
                      for (uint32_t i = 0; i < gap.weight && gaps_at + before + i < limit; ++i) {
                        Put(entries.message + gaps_at + before + i,
                            static_cast<uint8_t>((gap.note >> 7 * i & 0x7f) |
                                                 (i + 1 < gap.weight ? 0x80 : 0)));
                      }
                    });
  if (bytes >= limit) return 0;
  std::byte* const out = task.out + kernels::MessageOffset(task.codec, task.count);
  team.ForEach(1, [&](uint32_t) { Put(out + kernels::kCountBytes, entries.count); });
  CopyBytes(team, entries.message + kernels::kListHeadBytes, out + kernels::kListHeadBytes,
            bytes - kernels::kListHeadBytes);
  return bytes;
}

// Calls visit(values, entry, index). Each byte of a gap weighs what it adds to the index, so one
// scan decodes a piece's varints at once. The high half of a weight counts the entries.
template <typename Team, typename Visit>
BANYAN_DEVICE void ReadList(Team& team, const std::byte* message, uint32_t bytes,
                            kernels::ElementType listed, const Visit& visit) {
  Shared& shared = team.shared();
  const auto entries = Fetch<uint32_t>(message + kernels::kCountBytes);
  const Array values(message + kernels::kListHeadBytes, listed, entries);
  const uint32_t gaps_at = kernels::kListHeadBytes + entries * kernels::FloatSize(listed);
  uint64_t total = 0;
  for (uint32_t start = gaps_at; start < bytes; start += kernels::kTile) {
    // A piece comes with the bytes before it, from an aligned place.
    const uint32_t from = kernels::kListHeadBytes + (Larger(start, 16) - 16) / 16 * 16;
    const uint32_t end = Smaller(start + kernels::kTile, bytes);
    CopyBytes(team, message + from, shared.bytes, end - from);
    const auto first_entry = static_cast<uint32_t>(total >> 32);
    total += team.Scan(
        end - start,
        [&](uint32_t i) {
          const uint8_t* const own = &shared.bytes[start + i - from];
          uint32_t place = 0;
          while (place < start + i - gaps_at && *(own - place - 1) >= 0x80) ++place;
          const uint32_t last = *own < 0x80 ? 1 : 0;
          return Weighed{uint64_t{*own & 0x7fU} << 7 * place | uint64_t{last} << 32, last};
        },
        [&](uint32_t /*i*/, Weighed own, uint64_t before) {
          const auto entry = static_cast<uint32_t>((total + before) >> 32);
          if (own.note != 0)
            shared.stage[entry - first_entry] =
                static_cast<uint32_t>(total + before + own.weight) + entry;
        });
    team.ForEach((total >> 32) - first_entry,
                 [&](uint32_t i) { visit(values, first_entry + i, shared.stage[i]); });
  }
}

}  // namespace banyan::gpu
