// A Box is a part of a tensor of any type. A tensor counts as a grid of bytes, which has its shape
// but for a last dimension that is measured in bytes. A box is an interval in each dimension of
// that grid, and its bytes are packed in row-major order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"

namespace banyan::model {

struct Interval {
  uint64_t first = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - first; }
  auto operator<=>(const Interval&) const = default;
  template <typename H>
  friend H AbslHashValue(H state, const Interval& interval) {
    return H::combine(std::move(state), interval.first, interval.end);
  }
};

// A box has at least one dimension.
using Box = absl::InlinedVector<Interval, 2>;

uint64_t Volume(const Box& box);
// Boxes that differ in their number of dimensions have nothing in common.
bool Contains(const Box& outer, const Box& inner);
std::optional<Box> Intersection(const Box& a, const Box& b);
// Returns the positions, among the packed bytes of `outer`, of the first byte of `inner` and of the
// one after its last.
Interval ExtentIn(const Box& outer, const Box& inner);
// Visits each stretch of the packed bytes of `outer` that belongs to `inner`, in order.
void ForEachRun(const Box& outer, const Box& inner, absl::FunctionRef<void(Interval)> visit);

// Returns the packed bytes of `inner`. They are copied to `scratch` only if they lie apart.
std::span<const std::byte> Gather(const std::byte* bytes, const Box& outer, const Box& inner,
                                  std::vector<std::byte>& scratch);
void Scatter(const std::byte* packed, const Box& outer, const Box& inner, std::byte* bytes);

// A BoxSet holds boxes that do not overlap.
class BoxSet {
 public:
  BoxSet() = default;
  explicit BoxSet(const Box& box);

  // Removes the box's bytes from the set, and returns how many of them the set had.
  uint64_t Remove(const Box& box);
  bool Overlaps(const Box& box) const;
  // Returns whether a single box of the set contains all of `box`.
  bool Has(const Box& box) const;
  bool empty() const { return boxes_.empty(); }
  std::span<const Box> boxes() const { return boxes_; }

 private:
  absl::InlinedVector<Box, 1> boxes_;
};

// Cuts a box into bands, which are boxes whose bytes lie together. They are numbered in order.
class Bands {
 public:
  // `box` must not be empty, and must outlive this object.
  Bands(const Box& box, uint64_t max_bytes);

  uint64_t size() const { return count_; }
  Box operator[](uint64_t band) const;
  // Returns the band that holds the box's packed byte at `position`.
  uint64_t Holding(uint64_t position) const;

 private:
  const Box& box_;
  size_t dimension_;        // Bands are cut along this dimension, one index wide in earlier ones.
  uint64_t row_bytes_ = 1;  // One index of `dimension_` spans this many bytes.
  uint64_t rows_;           // A full band spans this many indices of `dimension_`.
  uint64_t in_slice_;       // This many bands cover `dimension_` once.
  uint64_t count_;
};

}  // namespace banyan::model
