#include "server/chunk_sizer.h"

#include <algorithm>
#include <cmath>

#include "net/wire/tree_part.h"

namespace banyan::server {
namespace {

constexpr uint32_t kMinChunk = 4 * kKiB;
// Larger chunks leave the processor's cache, and do not fit a slot of shared memory.
constexpr uint32_t kMaxChunk = kMiB;
constexpr double kFlattestRamp = 1 << 20;
// Processor time counts for this much beside the round's length, since training wants it too.
constexpr double kProcessorWeight = 0.5;
// A smaller size is kept unless a larger one gains this much, since it is overtaken sooner.
constexpr double kWorthGrowing = 1.002;
// New sizes cost every member a new schedule.
constexpr double kWorthChanging = 1.01;

// Linux passes TCP's data along in packets of just under 64 KiB, and of at most 17 pieces. With its
// header and seal, a chunk of 64 KiB would take two of those, and one of 56 KiB takes one.
uint32_t FitToPackets(uint32_t bytes) {
  return bytes >= 64 * kKiB && bytes <= 256 * kKiB ? bytes / 8 * 7 : bytes;
}

// RoundModel treats a round as a flow shop: every chunk takes its turn at the slowest stage, and
// the first and last must cross all the others as well.
class RoundModel {
 public:
  RoundModel(const Pipeline& pipeline, const net::PathCost& cost, double share, bool upward)
      : bytes_(static_cast<double>(pipeline.bytes)), largest_share_(pipeline.largest_share) {
    const float ways = upward ? 2 : 1;
    // A chunk that has waited for its pacer crosses a link at the plan's whole rate, or faster.
    const double link =
        pipeline.rate ? absl::ToDoubleSeconds(pipeline.rate->TimeFor(kGiB)) / kGiB : 0;
    const auto crossing =
        static_cast<float>(std::max<double>(cost.latency.per_byte, pipeline.turns * link));
    latency_ = {ways * cost.latency.each, ways * crossing};
    const float duty = ways * static_cast<float>(pipeline.duty);
    processor_ = {duty * cost.busiest.each, duty * cost.busiest.per_byte};
    wire_per_byte_ = pipeline.rate ? link / share : cost.slowest_wire_per_byte;

    // Chunks may grow only as fast as the other stages gain on the slowest, or it would run dry.
    const double slowest = std::max<double>(wire_per_byte_, processor_.per_byte);
    const double gain =
        slowest -
        std::max<double>(cost.latency.per_byte / static_cast<double>(pipeline.depth), link);
    ramp_ = gain * kFlattestRamp > latency_.per_byte ? latency_.per_byte / gain : kFlattestRamp;
  }

  model::ChunkSizes Sizes(uint32_t edge, uint32_t most) const {
    if (edge == most) return model::ChunkSizes::Fixed(edge);
    // Shards run side by side, each through its own bytes.
    return {edge, most, static_cast<uint32_t>(std::ceil(ramp_ * largest_share_))};
  }

  double Seconds(const model::ChunkSizes& sizes) const {
    double seconds = latency_.For(std::min<double>(sizes.edge_bytes, bytes_));
    double left = bytes_;
    for (uint32_t size = sizes.edge_bytes; left > 0; size *= 2) {
      const double run = size >= sizes.max_bytes ? left : std::min(left, 2 * ramp_ * size);
      const double processor = processor_.For(size);
      seconds +=
          run / size * (std::max(processor, wire_per_byte_ * size) + kProcessorWeight * processor);
      left -= run;
    }
    return seconds;
  }

 private:
  double bytes_;
  double largest_share_;
  net::LinearCost latency_;
  net::LinearCost processor_;
  double wire_per_byte_;
  double ramp_;
};

}  // namespace

void ChunkSizer::SetPipeline(const Pipeline& pipeline) {
  pipeline_ = pipeline;
  last_.reset();
  // Until a round has been measured, the sizer assumes typical members with three streams each.
  cost_ = {};
  for (uint32_t stage = 0; stage <= pipeline.depth; ++stage) cost_.AddStage({}, 3);
}

model::ChunkSizes ChunkSizer::Choose(double share, bool upward, double compressed) {
  // The model is in bytes on the wire.
  Pipeline wire = pipeline_;
  wire.bytes = static_cast<uint64_t>(std::ceil(static_cast<double>(wire.bytes) * compressed));
  const RoundModel model(wire, cost_, share, upward);
  const auto largest = static_cast<uint32_t>(std::bit_floor(
      std::min<uint64_t>(kMaxChunk, pipeline_.window_bytes / net::kChunksPerWindow)));
  const uint32_t smallest = std::min(kMinChunk, largest);
  model::ChunkSizes best = model::ChunkSizes::Fixed(smallest);
  double best_seconds = model.Seconds(best);
  for (uint32_t most = smallest; most <= largest; most *= 2) {
    for (uint32_t edge = most; edge >= smallest; edge /= 2) {
      const model::ChunkSizes sizes = model.Sizes(edge, most);
      const double seconds = model.Seconds(sizes);
      if (seconds * kWorthGrowing >= best_seconds) continue;
      best = sizes;
      best_seconds = seconds;
    }
  }
  if (!last_ || model.Seconds(*last_) > best_seconds * kWorthChanging) last_ = best;
  if (compressed == 1 && last_->edge_bytes == last_->max_bytes && last_->max_bytes < wire.bytes / 4)
    return model::ChunkSizes::Fixed(FitToPackets(last_->max_bytes));
  const auto dense = [&](uint32_t bytes) {
    return std::bit_floor(static_cast<uint32_t>(std::min<double>(bytes / compressed, largest)));
  };
  return {dense(last_->edge_bytes), dense(last_->max_bytes), last_->ramp};
}

}  // namespace banyan::server
