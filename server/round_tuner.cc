#include "server/round_tuner.h"

#include <algorithm>
#include <utility>

#include "net/control/registration.h"
#include "net/wire/tree_part.h"

namespace banyan::server {
namespace {

// Lossy codecs work chunk by chunk, so their results must not follow measurements.
constexpr uint64_t kDeterministicChunkBytes = 64 * kKiB;

}  // namespace

RoundTuner::RoundTuner(const net::JobOptions& options, const model::Model& model,
                       std::span<const double> shares, net::Stripes stripes)
    : compression_(options.codecs()),
      fixed_chunk_bytes_(options.chunk_size()),
      deterministic_(options.deterministic()),
      stripes_(stripes),
      pipeline_{.bytes = model.bytes() / stripes.count, .largest_share = std::ranges::max(shares)},
      budget_(compression_, model, options.groups().size) {
  const compress::RoundRecord whole = compress::RoundRecord::Of(compression_, model);
  if (whole.elements == 0) return;
  compressible_ = whole.dense_bytes / (whole.dense_bytes + whole.exact_bytes);
  element_bytes_ = whole.dense_bytes / whole.elements;
}

void RoundTuner::OnPlan(const proto::Plan& plan) {
  if (plan.rate_bps() > 0) pipeline_.rate = Rate::BitsPerSecond(plan.rate_bps()) / stripes_.count;
  pipeline_.depth = plan.depth();
  pipeline_.turns = plan.turns();
  pipeline_.duty = plan.duty();
  pipeline_.window_bytes = plan.window_bytes();
  sizer_.SetPipeline(pipeline_);
}

void RoundTuner::Advance(absl::Time now) {
  now_ = now;
  if (const std::optional<net::RoundReport> report = std::exchange(report_, std::nullopt)) {
    sizer_.SetCost(report->cost);
    budget_.Observe(codecs_, report->record, now - started_at_);
  }
}

void RoundTuner::Tune(net::RoundTerms& terms) {
  if (terms.revision == 0) {
    started_at_ = now_;
    codecs_ = terms.exact && kernels::IsLossy(compression_.fixed.up.codec) ? compress::RoundCodecs()
                                                                           : compression_.fixed;
    if (compression_.adaptive && !terms.exact) {
      const std::optional<Rate> grant =
          pipeline_.rate ? std::optional(*pipeline_.rate * (terms.share * stripes_.count))
                         : std::nullopt;
      codecs_ = budget_.Choose(absl::Seconds(terms.compute_seconds), grant);
    }
    chunks_ = ChooseChunks(terms);
  }
  terms.codecs = codecs_;
  terms.chunks = chunks_;
}

model::ChunkSizes RoundTuner::ChooseChunks(const net::RoundTerms& terms) {
  if (fixed_chunk_bytes_ != 0) return model::ChunkSizes::Fixed(fixed_chunk_bytes_);
  if (deterministic_ && kernels::IsLossy(codecs_.up.codec)) {
    return model::ChunkSizes::Fixed(
        std::min(kDeterministicChunkBytes, pipeline_.window_bytes / net::kChunksPerWindow));
  }
  const double shrunk =
      terms.averages ? codecs_.down.BytesPerElement(element_bytes_) / element_bytes_ : 1;
  return sizer_.Choose(terms.share, terms.upward, 1 - compressible_ * (1 - shrunk));
}

}  // namespace banyan::server
