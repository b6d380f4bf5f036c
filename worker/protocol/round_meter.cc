#include "worker/protocol/round_meter.h"

#include <algorithm>
#include <span>
#include <utility>

namespace banyan::worker {
namespace {

constexpr size_t kRoundsTraced = 8;
constexpr size_t kMaxTensorsTraced = 1024;
constexpr size_t kMaxProgressTraced = 512;
constexpr uint64_t kRoundsInRecentMean = 8;

}  // namespace

void RoundMeter::Count(const Chunk& chunk, proto::Work::Bytes& bytes) {
  bytes.set_plain(bytes.plain() + chunk.plain_bytes);
  bytes.set_encoded(bytes.encoded() + chunk.encoded_bytes);
  if (tracing_) moved_.push_back(chunk.tensor);
}

void RoundMeter::Stamp(const model::Model& model, absl::Time now) {
  if (moved_.empty()) return;
  now += time_lost_;
  for (const uint32_t tensor : moved_) {
    if (const auto span = open_.tensors.find(tensor); span != open_.tensors.end()) {
      span->second.to = now;
    } else if (open_.tensors.size() < kMaxTensorsTraced && tensor < model.tensors.size()) {
      open_.tensors[tensor] = {model.tensors[tensor].name, now, now};
    }
  }
  moved_.clear();
  std::vector<RoundTrace::Progress>& progress = open_.progress;
  if (progress.size() >= kMaxProgressTraced) {
    for (size_t kept = 0; kept < progress.size() / 2; ++kept) progress[kept] = progress[2 * kept];
    progress.resize(progress.size() / 2);
  }
  progress.push_back({now, work_.down().encoded()});
}

RoundMeter RoundMeter::Blank() const {
  RoundMeter blank;
  blank.tracing_ = tracing_;
  return blank;
}

void RoundMeter::Add(const RoundMeter& other) {
  for (const auto& [tensor, span] : other.open_.tensors) {
    RoundTrace::Span& both = open_.tensors.try_emplace(tensor, span).first->second;
    both.from = std::min(both.from, span.from);
    both.to = std::max(both.to, span.to);
  }
  // Each curve is a running total, so the two are merged by their increments.
  std::vector<RoundTrace::Progress>& progress = open_.progress;
  const auto to_increments = [](uint64_t before, std::span<RoundTrace::Progress> curve) {
    for (RoundTrace::Progress& point : curve)
      point.received_bytes -= std::exchange(before, point.received_bytes);
  };
  const size_t own = progress.size();
  progress.insert(progress.end(), other.open_.progress.begin(), other.open_.progress.end());
  to_increments(received_before_, std::span(progress).first(own));
  to_increments(0, std::span(progress).subspan(own));
  std::ranges::stable_sort(progress, {}, &RoundTrace::Progress::at);
  uint64_t total = received_before_;
  for (RoundTrace::Progress& point : progress) point.received_bytes = total += point.received_bytes;

  const auto add = [](const proto::Work::Bytes& from, proto::Work::Bytes& to) {
    to.set_plain(to.plain() + from.plain());
    to.set_encoded(to.encoded() + from.encoded());
  };
  add(other.work_.up(), *work_.mutable_up());
  add(other.work_.down(), *work_.mutable_down());
}

void RoundMeter::Skip() {
  open_ = {};
  received_before_ = work_.down().encoded();
}

void RoundMeter::Finish(uint64_t round, absl::Time began, const Marks& marks, absl::Time now) {
  auto& bounds = open_.bounds;
  // A mark that came ahead of the one before leaves its phase empty.
  bounds = {began,
            marks.asked.value_or(marks.ended.value_or(now)),
            marks.started.value_or(now),
            marks.ended.value_or(now),
            marks.answered.value_or(now),
            now};
  proto::Phases own;
  proto::Phases& totals = *work_.mutable_seconds();
  for (size_t index = 0; index < net::kPhases.size(); ++index) {
    const net::Phase& phase = net::kPhases[index];
    bounds[index + 1] = std::max(bounds[index + 1], bounds[index]);
    (own.*phase.set)(absl::ToDoubleSeconds(bounds[index + 1] - bounds[index]));
    (totals.*phase.set)((totals.*phase.get)() + (own.*phase.get)());
  }
  work_.set_rounds(work_.rounds() + 1);
  const double mean = work_.recent_compute_seconds();
  const auto weight = static_cast<double>(std::min(work_.rounds(), kRoundsInRecentMean));
  work_.set_recent_compute_seconds(mean + (own.compute() + own.overlap() - mean) / weight);
  if (!tracing_) return;
  open_.round = round;
  for (absl::Time& bound : bounds) bound += time_lost_;
  if (traces_.size() == kRoundsTraced) traces_.pop_front();
  traces_.push_back(std::move(open_));
  Skip();
}

}  // namespace banyan::worker
