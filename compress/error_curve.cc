#include "compress/error_curve.h"

#include <bit>
#include <numeric>

namespace banyan::compress {
namespace {

double SquareOfMiddle(uint32_t bin) {
  const double middle =
      bin == 0 ? 0 : std::bit_cast<float>((2 * bin + 1) << (kernels::kBinShift - 1));
  return middle * middle;
}

}  // namespace

void ErrorCurve::Add(std::span<const float> values) {
  std::array<uint16_t, kernels::kBins> counts{};
  const size_t stride = kernels::HistogramStride(values.size());
  for (size_t index = 0; index < values.size(); index += stride)
    ++counts[kernels::BinOf(values[index])];
  Add(counts, values.size());
}

void ErrorCurve::Add(std::span<const uint16_t, kernels::kBins> counts, size_t elements) {
  const double samples = std::accumulate(counts.begin(), counts.end(), 0.0);
  // The curve runs from the smallest values up, which are the first to be dropped.
  const double scale = static_cast<double>(elements) / samples;
  std::array<double, kLevels> errors{};
  double dropped = 0;
  double error = 0;
  size_t level = kLevels - 1;
  double to_drop = samples * (1 - Density(level - 1));
  for (uint32_t bin = 0; bin < kernels::kBins && level > 0; ++bin) {
    if (counts[bin] == 0) continue;
    while (level > 0 && to_drop <= dropped + counts[bin]) {
      errors[--level] = scale * (error + (to_drop - dropped) * SquareOfMiddle(bin));
      if (level > 0) to_drop = samples * (1 - Density(level - 1));
    }
    dropped += counts[bin];
    error += counts[bin] * SquareOfMiddle(bin);
  }
  const std::lock_guard lock(*mutex_);
  elements_ += elements;
  errors_.insert(errors);
}

double ErrorCurve::ErrorAt(size_t level) const {
  double error = 0;
  for (const std::array<double, kLevels>& chunk : errors_) error += chunk[level];
  return error;
}

}  // namespace banyan::compress
