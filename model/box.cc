#include "model/box.h"

#include <algorithm>
#include <cstring>

namespace banyan::model {

uint64_t Volume(const Box& box) {
  uint64_t volume = 1;
  for (const Interval& interval : box) volume *= interval.size();
  return volume;
}

bool Contains(const Box& outer, const Box& inner) {
  return std::ranges::equal(outer, inner, [](const Interval& wide, const Interval& narrow) {
    return wide.first <= narrow.first && narrow.end <= wide.end;
  });
}

std::optional<Box> Intersection(const Box& a, const Box& b) {
  if (a.size() != b.size()) return std::nullopt;
  Box both;
  for (size_t dimension = 0; dimension < a.size(); ++dimension) {
    both.push_back({std::max(a[dimension].first, b[dimension].first),
                    std::min(a[dimension].end, b[dimension].end)});
    if (both.back().first >= both.back().end) return std::nullopt;
  }
  return both;
}

Interval ExtentIn(const Box& outer, const Box& inner) {
  uint64_t first = 0;
  uint64_t last = 0;
  for (size_t dimension = 0; dimension < outer.size(); ++dimension) {
    const Interval& wide = outer[dimension];
    first = first * wide.size() + inner[dimension].first - wide.first;
    last = last * wide.size() + inner[dimension].end - 1 - wide.first;
  }
  return {first, last + 1};
}

void ForEachRun(const Box& outer, const Box& inner, absl::FunctionRef<void(Interval)> visit) {
  // A run spans the last dimension in which the two differ, and all that follow it.
  size_t cut = outer.size() - 1;
  uint64_t row_bytes = 1;
  for (; cut > 0 && inner[cut] == outer[cut]; --cut) row_bytes *= outer[cut].size();
  const uint64_t run_bytes = row_bytes * inner[cut].size();
  absl::InlinedVector<uint64_t, 4> index(cut);
  uint64_t first = ExtentIn(outer, inner).first;
  for (uint64_t left = Volume(inner); left > 0; left -= run_bytes) {
    visit({first, first + run_bytes});
    uint64_t stride = row_bytes * outer[cut].size();
    for (size_t dimension = cut; dimension-- > 0; stride *= outer[dimension].size()) {
      first += stride;
      if (++index[dimension] < inner[dimension].size()) break;
      first -= stride * std::exchange(index[dimension], 0);
    }
  }
}

std::span<const std::byte> Gather(const std::byte* bytes, const Box& outer, const Box& inner,
                                  std::vector<std::byte>& scratch) {
  const uint64_t volume = Volume(inner);
  if (const Interval extent = ExtentIn(outer, inner); extent.size() == volume)
    return {bytes + extent.first, volume};
  scratch.resize(std::max(scratch.size(), volume));
  std::byte* to = scratch.data();
  ForEachRun(outer, inner,
             [&](Interval run) { to = std::copy_n(bytes + run.first, run.size(), to); });
  return {scratch.data(), volume};
}

void Scatter(const std::byte* packed, const Box& outer, const Box& inner, std::byte* bytes) {
  ForEachRun(outer, inner, [&](Interval run) {
    std::memcpy(bytes + run.first, packed, run.size());
    packed += run.size();
  });
}

BoxSet::BoxSet(const Box& box) {
  if (Volume(box) > 0) boxes_.push_back(box);
}

// Bands mostly come in order, and each leaves the rest of its box at the back. Cutting the inner
// dimensions first keeps the columns that others will bring in one piece.
uint64_t BoxSet::Remove(const Box& box) {
  const uint64_t volume = Volume(box);
  uint64_t removed = 0;
  for (size_t index = boxes_.size(); index-- > 0 && removed < volume;) {
    const std::optional<Box> hole = Intersection(boxes_[index], box);
    if (!hole) continue;
    removed += Volume(*hole);
    Box rest = std::exchange(boxes_[index], boxes_.back());
    boxes_.pop_back();
    for (size_t dimension = rest.size(); dimension-- > 0;) {
      const Interval all = rest[dimension];
      const Interval gone = (*hole)[dimension];
      for (const Interval side : {Interval{all.first, gone.first}, Interval{gone.end, all.end}}) {
        rest[dimension] = side;
        if (side.size() > 0) boxes_.push_back(rest);
      }
      rest[dimension] = gone;
    }
  }
  return removed;
}

bool BoxSet::Has(const Box& box) const {
  return std::ranges::any_of(boxes_, [&](const Box& own) { return Contains(own, box); });
}

bool BoxSet::Overlaps(const Box& box) const {
  return std::any_of(boxes_.rbegin(), boxes_.rend(),
                     [&](const Box& each) { return Intersection(each, box).has_value(); });
}

Bands::Bands(const Box& box, uint64_t max_bytes) : box_(box), dimension_(box.size() - 1) {
  for (; dimension_ > 0 && row_bytes_ * box[dimension_].size() <= max_bytes; --dimension_)
    row_bytes_ *= box[dimension_].size();
  rows_ = max_bytes / row_bytes_;
  in_slice_ = (box[dimension_].size() + rows_ - 1) / rows_;
  count_ = in_slice_ * (Volume(box) / (row_bytes_ * box[dimension_].size()));
}

Box Bands::operator[](uint64_t band) const {
  Box cut = box_;
  Interval& rows = cut[dimension_];
  rows.first += band % in_slice_ * rows_;
  rows.end = std::min(rows.end, rows.first + rows_);
  uint64_t slice = band / in_slice_;
  for (size_t dimension = dimension_; dimension-- > 0; slice /= box_[dimension].size()) {
    const uint64_t index = box_[dimension].first + slice % box_[dimension].size();
    cut[dimension] = {index, index + 1};
  }
  return cut;
}

uint64_t Bands::Holding(uint64_t position) const {
  const uint64_t row = position / row_bytes_;
  const uint64_t rows_in_slice = box_[dimension_].size();
  return row / rows_in_slice * in_slice_ + row % rows_in_slice / rows_;
}

}  // namespace banyan::model
