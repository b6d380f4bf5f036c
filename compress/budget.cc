#include "compress/budget.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace banyan::compress {
namespace {

// A round is planned for this part of the time that is left. The rest absorbs noise.
constexpr double kHeadroom = 0.9;
// A falling throughput is assumed to fall again by the same factor, but not one below this.
constexpr double kSteepestTrend = 0.8;

constexpr uint32_t kMaxIgnored = 8;
constexpr uint32_t kRoundsToProbe = 256;
constexpr uint32_t kRoundsToProbeIfHidden = 16;
constexpr uint32_t kMaxFailedProbes = 4;

constexpr auto kFields =
    std::to_array({&RoundRecord::caller_seconds, &RoundRecord::elements, &RoundRecord::dense_bytes,
                   &RoundRecord::up_bytes, &RoundRecord::down_bytes, &RoundRecord::exact_bytes});

// Returns the density at which a sparse message takes this many bytes per element of its chunk.
double DensityFor(double bytes_per_element) {
  double density = bytes_per_element / 3;
  for (int step = 0; step < 4 && density > 1e-9 && density < 1; ++step) {
    density *=
        bytes_per_element /
        CodecChoice{kernels::Codec::kSparse, static_cast<float>(density)}.BytesPerElement(INFINITY);
  }
  return std::clamp(density, 0.0, 1.0);
}

}  // namespace

void RoundRecord::Merge(const RoundRecord& other) {
  for (const auto field : kFields) this->*field = std::max(this->*field, other.*field);
}

bool RoundRecord::valid() const {
  return std::ranges::all_of(
      kFields, [&](auto field) { return std::isfinite(this->*field) && this->*field >= 0; });
}

RoundRecord RoundRecord::Of(const Compression& options, const model::Model& model) {
  RoundRecord record;
  for (const model::TensorSpec& tensor : model.tensors) {
    (options.Covers(tensor) ? record.dense_bytes : record.exact_bytes) +=
        static_cast<float>(tensor.bytes());
    if (options.Covers(tensor)) record.elements += static_cast<float>(tensor.elements());
  }
  return record;
}

Budget::Budget(const Compression& options, const model::Model& model, uint32_t workers)
    : options_(options),
      last_(RoundRecord::Of(options, model)),
      growth_(options.lets_nodes_merge() ? workers : 1),
      max_growth_(growth_) {}

RoundCodecs Budget::Choose(absl::Duration compute, std::optional<Rate> grant) {
  const double all_compute = absl::ToDoubleSeconds(compute) + last_.caller_seconds;
  const double left =
      options_.step_time ? absl::ToDoubleSeconds(*options_.step_time) - all_compute : all_compute;
  // Chunks also leave while the caller is still computing.
  seconds_allowed_ = left + last_.caller_seconds;
  double rate = grant ? kGiB / absl::ToDoubleSeconds(grant->TimeFor(kGiB)) : INFINITY;
  if (bytes_per_second_ && !probing_) rate = std::min(rate, *bytes_per_second_ * trend_);
  if (last_.elements == 0 || std::isinf(rate)) return {};
  const double bytes = rate * (kHeadroom * left + last_.caller_seconds) - last_.exact_bytes;
  return {Fit(bytes, growth_, 1 / options_.cap),
          Fit(bytes, 1, Compression::kDownwardFactor / options_.cap)};
}

CodecChoice Budget::Fit(double bytes, double growth, double least_density) const {
  const double dense = last_.dense_bytes / last_.elements;
  const double allowed = bytes / last_.elements;
  if (allowed >= dense || options_.cap <= 1) return {};
  for (const kernels::Codec codec : {kernels::Codec::kBFloat16, kernels::Codec::kInt8}) {
    if (CodecChoice{codec}.BytesPerElement(dense) <= allowed) return {codec};
  }
  const double density = std::max(least_density, DensityFor(allowed) / growth);
  // Four bits for every element leave far less error than a sparse message of their size. With many
  // workers they are also shorter than the cap's merged messages.
  const bool four_bits =
      density * growth >= DensityFor(CodecChoice{kernels::Codec::kInt4}.BytesPerElement(dense));
  return four_bits ? CodecChoice{kernels::Codec::kInt4}
                   : CodecChoice{kernels::Codec::kSparse, static_cast<float>(density)};
}

void Budget::Observe(const RoundCodecs& codecs, const RoundRecord& record, absl::Duration time) {
  // A round of pulls or of a few small tensors says little about the next step.
  if (record.elements == 0 ||
      (4 * record.elements < last_.elements && ++rounds_ignored_ < kMaxIgnored))
    return;
  rounds_ignored_ = 0;
  const double bytes = std::max(record.up_bytes, record.down_bytes);
  // A small round gets more from an idle link's burst, so only like is compared with like.
  const bool alike = std::abs(bytes - std::max(last_.up_bytes, last_.down_bytes)) < bytes / 4;
  last_ = record;
  if (codecs.up.codec == kernels::Codec::kSparse) {
    const double merged = DensityFor((record.up_bytes - record.exact_bytes) / record.elements);
    growth_ = std::clamp(merged / codecs.up.density, 1.0, max_growth_);
  }
  const double seconds = std::max(absl::ToDoubleSeconds(time), 1e-6);
  const double measured = std::max(bytes / seconds, 1.0);
  trend_ =
      alike ? std::clamp(measured / bytes_per_second_.value_or(measured), kSteepestTrend, 1.0) : 1;
  bytes_per_second_ = measured;

  if (probing_)
    failed_probes_ =
        seconds > seconds_allowed_ ? std::min(failed_probes_ + 1, kMaxFailedProbes) : 0;
  const bool hidden = record.caller_seconds > 0.8 * seconds;
  probing_ = ++rounds_since_probe_ >= (hidden ? kRoundsToProbeIfHidden : kRoundsToProbe)
                                          << (2 * failed_probes_);
  if (probing_) rounds_since_probe_ = 0;
}

}  // namespace banyan::compress
