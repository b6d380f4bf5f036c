#include "compress/error_curve.h"

#include <bit>

namespace banyan {
namespace {

// A bin is a float's exponent and the first two bits of its mantissa.
constexpr int kBinShift = 21;
constexpr uint32_t kBins = 1024;
constexpr size_t kMostSamples = 16384;

double SquareOfMiddle(uint32_t bin) {
  const double middle = bin == 0 ? 0 : std::bit_cast<float>((2 * bin + 1) << (kBinShift - 1));
  return middle * middle;
}

}  // namespace

void ErrorCurve::Add(std::span<const float> values) {
  std::array<uint32_t, kBins> counts{};
  // Odd, so as not to line up with rows whose length is a power of two.
  const size_t stride = values.size() / kMostSamples | 1;
  double samples = 0;
  for (size_t index = 0; index < values.size(); index += stride, ++samples) {
    ++counts[std::bit_cast<uint32_t>(values[index]) >> kBinShift & (kBins - 1)];
  }
  // From the smallest values up, which are the first to be dropped.
  const double scale = static_cast<double>(values.size()) / samples;
  double dropped = 0;
  double error = 0;
  size_t level = kLevels - 1;
  double to_drop = samples * (1 - Density(level - 1));
  for (uint32_t bin = 0; bin < kBins && level > 0; ++bin) {
    if (counts[bin] == 0) continue;
    while (level > 0 && to_drop <= dropped + counts[bin]) {
      errors_[--level] += scale * (error + (to_drop - dropped) * SquareOfMiddle(bin));
      if (level > 0) to_drop = samples * (1 - Density(level - 1));
    }
    dropped += counts[bin];
    error += counts[bin] * SquareOfMiddle(bin);
  }
  elements_ += values.size();
}

}  // namespace banyan
