// A job's --compression and the flags that go with it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "compress/codec.h"
#include "model/model.h"

namespace banyan::compress {

enum class Feedback : uint8_t { kResidual, kEf21, kEf21Momentum };

// What each direction of a round uses for the tensors that are averaged.
struct RoundCodecs {
  CodecChoice up;
  CodecChoice down;

  bool operator==(const RoundCodecs&) const = default;
};

struct CompressionFlags {
  std::string_view compression = "none";
  std::string_view feedback = "residual";
  double step_seconds = 0;  // It is 0 where it is not given.
  double cap = 0;           // It is 0 where it is not given.
};

struct Compression {
  static constexpr double kDefaultCap = 50;
  // Biases and metrics: too small to be worth any error.
  static constexpr uint64_t kMinElements = 1024;
  // The parameters' difference is the sum of many workers' sparse steps, so it gets more elements.
  static constexpr float kDownwardFactor = 2;

  // An error names the flag.
  static absl::StatusOr<Compression> Parse(const CompressionFlags& flags);

  bool enabled() const { return adaptive || fixed != RoundCodecs(); }
  bool Covers(const model::TensorSpec& tensor) const {
    return enabled() && !tensor.exact && tensor.elements() >= kMinElements;
  }
  // A shard keeps an estimate for each worker under EF21, so it needs each worker's own messages.
  bool lets_nodes_merge() const { return feedback == Feedback::kResidual; }

  RoundCodecs fixed;  // These codecs apply unless compression is adaptive.
  bool adaptive = false;
  bool split_by_error = false;
  Feedback feedback = Feedback::kResidual;
  std::optional<absl::Duration> step_time;
  double cap = kDefaultCap;  // An adaptive worker sends at least one element in this many.
};

}  // namespace banyan::compress
