// Compression holds a job's --compression and the flags that go with it.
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

// Each direction of a round uses one of these codecs for the tensors that are averaged.
struct RoundCodecs {
  CodecChoice up;
  CodecChoice down;

  bool operator==(const RoundCodecs&) const = default;
};

struct CompressionFlags {
  std::string_view compression = "none";
  std::string_view feedback = "residual";
  double step_seconds = 0;  // 0 means that --step-time is not given.
  double cap = 0;           // 0 means that --compression-cap is not given.
};

struct Compression {
  static constexpr double kDefaultCap = 50;
  // Smaller tensors, such as biases and metrics, are not worth any error and stay uncompressed.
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
