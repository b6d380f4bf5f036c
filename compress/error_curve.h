// An ErrorCurve has the squared error that top-k leaves in a layer at each of a set of densities.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <span>

#include "kernels/codec_format.h"

namespace banyan::compress {

class ErrorCurve {
 public:
  static constexpr size_t kLevels = 24;

  // The densities run from 1 in 2,896 up to 1, by factors of the root of two.
  static double Density(size_t level) {
    return std::exp2(-0.5 * static_cast<double>(kLevels - 1 - level));
  }

  // Takes in one chunk of finite values, from a histogram of their magnitudes. Several engines may
  // add chunks at once.
  void Add(std::span<const float> values);
  void Add(std::span<const uint16_t, kernels::kBins> counts, size_t elements);

  uint64_t elements() const { return elements_; }
  // The result does not depend on the order of the chunks, so a standby has the same bits.
  double ErrorAt(size_t level) const;

 private:
  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();
  uint64_t elements_ = 0;
  std::multiset<std::array<double, kLevels>> errors_;  // Each chunk has an entry.
};

}  // namespace banyan::compress
