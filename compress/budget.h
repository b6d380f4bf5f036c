// Chooses each round's codecs under --compression adaptive: the finest whose bytes fit in the time
// that the step has left. The lead shard owns one. docs/compression.md has the method.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "base/units.h"
#include "compress/options.h"

namespace banyan::compress {

// A finished round, as its workers saw it. Every field is the largest that any of them reported.
struct RoundRecord {
  // This compute ran beside the round, from its start until the caller ended it.
  float caller_seconds = 0;
  // These are the elements of the tensors that lossy codecs may be used on.
  float elements = 0;
  float dense_bytes = 0;
  // All that crossed the busiest hop, after merging, and the part of it that had to be exact.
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

  // Learns from a round that used these codecs, and took so long from its start to its
  // acknowledgement.
  void Observe(const RoundCodecs& codecs, const RoundRecord& record, absl::Duration time);

 private:
  CodecChoice Fit(double bytes, double growth, double least_density) const;

  Compression options_;
  RoundRecord last_;  // Before the first round, it stands for the whole model.
  // A sparse message's elements grow by this factor from one worker to the busiest hop.
  double growth_;
  double max_growth_;
  std::optional<double> bytes_per_second_;
  double trend_ = 1;
  uint32_t rounds_ignored_ = 0;

  // A compressed round may be slow for its caller's or its codec's sake, and not the network's. So
  // now and then one round trusts the grant alone, and the more seldom the more often that has
  // failed.
  uint32_t rounds_since_probe_ = 0;
  uint32_t failed_probes_ = 0;
  bool probing_ = false;
  double seconds_allowed_ = 0;  // This holds for the round in progress.
};

}  // namespace banyan::compress
