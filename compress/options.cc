#include "compress/options.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::compress {
namespace {

constexpr auto kNames = std::to_array<std::pair<std::string_view, kernels::Codec>>(
    {{"none", kernels::Codec::kDense},
     {"lossless", kernels::Codec::kZeroBlocks},
     {"fp16", kernels::Codec::kFloat16},
     {"bf16", kernels::Codec::kBFloat16},
     {"int8", kernels::Codec::kInt8},
     {"int4", kernels::Codec::kInt4},
     {"sign", kernels::Codec::kSign}});

absl::StatusOr<Compression> ParseName(std::string_view name) {
  for (const auto& [known, codec] : kNames) {
    if (name == known) return Compression{.fixed = {{codec}, {codec}}};
  }
  if (name == "adaptive" || name == "adaptive:uniform") {
    return Compression{.adaptive = true, .split_by_error = name == "adaptive"};
  }
  std::string_view number = name;
  if (!absl::ConsumePrefix(&number, "topk:")) {
    return Invalid(
        "--compression ", Quoted(name),
        " is none of none, lossless, fp16, bf16, int8, int4, sign, topk:DENSITY, adaptive and "
        "adaptive:uniform");
  }
  float density = 0;
  if (!absl::SimpleAtof(number, &density) ||
      !CodecChoice{kernels::Codec::kSparse, density}.valid()) {
    return Invalid("--compression ", Quoted(name),
                   " needs a density above 0 and at most 1, such as topk:0.01");
  }
  return Compression{
      .fixed = {{kernels::Codec::kSparse, density},
                {kernels::Codec::kSparse, std::min(1.0F, Compression::kDownwardFactor * density)}}};
}

}  // namespace

absl::StatusOr<Compression> Compression::Parse(const CompressionFlags& flags) {
  BANYAN_ASSIGN_OR_RETURN(Compression result, ParseName(flags.compression));
  if (flags.feedback == "ef21" || flags.feedback == "ef21-momentum") {
    result.feedback = flags.feedback == "ef21" ? Feedback::kEf21 : Feedback::kEf21Momentum;
    if (!result.adaptive && !kernels::IsLossy(result.fixed.up.codec)) {
      return Invalid("--feedback ", flags.feedback, " needs a lossy --compression");
    }
  } else if (flags.feedback != "residual") {
    return Invalid("--feedback ", Quoted(flags.feedback),
                   " is none of residual, ef21 and ef21-momentum");
  }
  if (!result.adaptive && (flags.step_seconds != 0 || flags.cap != 0)) {
    return Invalid("--step-time and --compression-cap need --compression adaptive");
  }
  if (flags.step_seconds != 0) {
    if (!(flags.step_seconds >= 1e-4 && flags.step_seconds <= 86400)) {
      return Invalid("--step-time must lie between 0.0001 and 86400 seconds");
    }
    result.step_time = absl::Seconds(flags.step_seconds);
  }
  if (flags.cap != 0) {
    if (!(flags.cap >= 1 && flags.cap <= 10'000))
      return Invalid("--compression-cap must lie between 1 and 10000");
    result.cap = flags.cap;
  }
  return result;
}

}  // namespace banyan::compress
