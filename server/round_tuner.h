// A RoundTuner makes the lead shard's choices for each round: its codecs and its chunk sizes, from
// the grant and from what earlier rounds have reported.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/time/time.h"
#include "compress/budget.h"
#include "net/control/job_options.h"
#include "net/wire/round_report.h"
#include "net/wire/round_terms.h"
#include "net/wire/stripes.h"
#include "proto/control.pb.h"
#include "server/chunk_sizer.h"

namespace banyan::server {

class RoundTuner {
 public:
  RoundTuner(const net::JobOptions& options, const model::Model& model,
             std::span<const double> shares, net::Stripes stripes);

  void OnPlan(const proto::Plan& plan);
  // The report takes effect in Advance, which has the time.
  void OnReport(const net::RoundReport& report) { report_ = report; }
  void Advance(absl::Time now);

  // Completes terms that have their grant. A revision keeps its round's choices.
  void Tune(net::RoundTerms& terms);

 private:
  model::ChunkSizes ChooseChunks(const net::RoundTerms& terms);

  const compress::Compression compression_;
  const uint32_t fixed_chunk_bytes_;
  const bool deterministic_;
  double compressible_ = 0;   // Codecs are used on this fraction of the model's bytes.
  double element_bytes_ = 4;  // The elements of that fraction have this mean size.
  const net::Stripes stripes_;
  Pipeline pipeline_;  // The pipeline describes one stripe.
  ChunkSizer sizer_;
  compress::Budget budget_;

  absl::Time now_;
  std::optional<net::RoundReport> report_;
  // The next three belong to the round in progress.
  absl::Time started_at_;
  compress::RoundCodecs codecs_;
  model::ChunkSizes chunks_;
};

}  // namespace banyan::server
