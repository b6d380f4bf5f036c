// A Budget chooses each round's codecs under --compression adaptive: the finest whose bytes fit in
// the time that the step has left. The lead shard owns one. docs/compression.md has the method.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "base/units.h"
#include "compress/options.h"

namespace banyan::compress {

// A RoundRecord describes a finished round. Each field is the largest that any worker reported.
struct RoundRecord {
  // The caller computed for this long beside the round, from its start until the caller ended it.
  float caller_seconds = 0;
  // These two measure only the tensors that lossy codecs may be used on.
  float elements = 0;
  float dense_bytes = 0;
  // These bytes crossed the busiest hop, after merging. Of them, `exact_bytes` had to be exact.
  float up_bytes = 0;
  float down_bytes = 0;
  float exact_bytes = 0;

  // Returns the record of a round with every tensor, before any bytes are known.
  static RoundRecord Of(const Compression& options, const model::Model& model);

  void Merge(const RoundRecord& other);
  bool valid() const;
};

class Budget {
 public:
  Budget(const Compression& options, const model::Model& model, uint32_t workers);

  // `compute` is how long the step had run when its round began. `grant` is empty where nothing is
  // paced.
  RoundCodecs Choose(absl::Duration compute, std::optional<Rate> grant);

  // Learns from a round that used `codecs`, and took `time` from its start to its acknowledgement.
  void Observe(const RoundCodecs& codecs, const RoundRecord& record, absl::Duration time);

 private:
  CodecChoice Fit(double bytes, double growth, double least_density) const;

  Compression options_;
  RoundRecord last_;  // Before the first round, this record stands for the whole model.
  // A sparse message's elements grow by this factor from one worker to the busiest hop.
  double growth_;
  double max_growth_;
  std::optional<double> bytes_per_second_;
  double trend_ = 1;
  uint32_t rounds_ignored_ = 0;

  // A compressed round may be slow because of its caller or its codec, and not the network. So now
  // and then a probing round trusts the grant alone. Each failed probe makes the next one rarer.
  uint32_t rounds_since_probe_ = 0;
  uint32_t failed_probes_ = 0;
  bool probing_ = false;
  double seconds_allowed_ = 0;  // The round in progress may take this long.
};

}  // namespace banyan::compress
