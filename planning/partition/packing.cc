#include "planning/partition/packing.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/random.h"
#include "planning/partition/pipeline.h"

namespace banyan::partition {
namespace {

constexpr size_t kMaxFillings = 100'000;

// A Packed describes the stages that have been filled so far.
struct Packed {
  uint32_t end = 0;
  double waste_bytes = 0;
  uint64_t hash = 0;  // The hash covers the memory sizes used, in any order.
  size_t parent = 0;  // The parent is a position in the previous stage's beam.
  size_t size = 0;    // The latest stage has the memory size with this index.
};

// A host that is too small for the next layer may still relieve its neighbour of the last one.
std::optional<uint32_t> FillStage(const Pipeline& pipeline, uint32_t stage, uint32_t first,
                                  double room) {
  const auto holds = [&](uint32_t from, uint32_t end) {
    return pipeline.Cost(stage, from, end).memory_bytes <= room;
  };
  const auto ends = std::views::iota(first + 1, pipeline.layers() + 1);
  const uint32_t count =
      std::ranges::partition_point(ends, [&](uint32_t end) { return holds(first, end); }) -
      ends.begin();
  if (count > 0)
    return std::min(first + count, pipeline.layers() - (pipeline.stages() - 1 - stage));
  if (first > stage && holds(first - 1, first)) return first;
  return std::nullopt;
}

}  // namespace

// In this beam search, of the ways to use the same hosts, only the one that came furthest goes on.
std::vector<size_t> PackingOrder(const Workload& workload, std::span<const double> memory_bytes) {
  std::map<double, std::vector<size_t>> by_size;
  for (size_t index = 0; index < memory_bytes.size(); ++index)
    by_size[memory_bytes[index]].push_back(index);
  const std::vector<std::pair<double, std::vector<size_t>>> sizes(by_size.rbegin(), by_size.rend());
  const Pipeline pipeline(workload, std::vector<Site>(memory_bytes.size()),
                          workload.batchings().back());
  const size_t width = std::max<size_t>(kMaxFillings / (memory_bytes.size() * sizes.size()), 1);

  std::vector<std::vector<Packed>> beams = {{Packed()}};
  std::vector<std::vector<uint32_t>> used = {std::vector<uint32_t>(sizes.size())};
  for (uint32_t stage = 0; stage < pipeline.stages(); ++stage) {
    std::vector<Packed> next;
    for (size_t parent = 0; parent < used.size(); ++parent) {
      const Packed& before = beams.back()[parent];
      for (size_t size = 0; size < sizes.size(); ++size) {
        if (used[parent][size] == sizes[size].second.size()) continue;
        const double room = sizes[size].first;
        if (const std::optional<uint32_t> end = FillStage(pipeline, stage, before.end, room)) {
          next.push_back(
              {*end,
               before.waste_bytes + room - pipeline.Cost(stage, before.end, *end).memory_bytes,
               before.hash + RandomBits(0, size), parent, size});
        }
      }
    }
    if (next.empty()) return {};
    std::ranges::stable_sort(next, std::greater(), &Packed::end);
    absl::flat_hash_set<uint64_t> seen;
    std::vector<Packed>& beam = beams.emplace_back();
    for (const Packed& packed : next) {
      if (seen.insert(packed.hash).second) beam.push_back(packed);
    }
    std::ranges::stable_sort(beam, {}, &Packed::waste_bytes);
    beam.resize(std::min(beam.size(), width));
    const std::vector<std::vector<uint32_t>> used_before = std::exchange(used, {});
    for (const Packed& packed : beam) ++used.emplace_back(used_before[packed.parent])[packed.size];
  }

  std::vector<size_t> order(memory_bytes.size());
  for (size_t stage = order.size(), at = 0; stage-- > 0;) {
    const Packed& packed = beams[stage + 1][at];
    order[stage] = sizes[packed.size].second[--used.front()[packed.size]];
    at = packed.parent;
  }
  return order;
}

}  // namespace banyan::partition
