// RowsBench times a table. Untimed rounds first make all its rows. A timed one looks up rows under
// keys that follow Zipf's law, and pushes a gradient for each. Every worker can draw the others'
// keys, so it knows what each row must hold.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/time/clock.h"
#include "base/random.h"
#include "base/status.h"
#include "cli/workloads/bench_plan.h"
#include "cli/workloads/public_status.h"

namespace banyan::cli {
namespace {

constexpr std::string_view kTable = "bench";
constexpr size_t kWidth = 64;

// Returns the slope of a row's gradient, which is the same every time.
float Slope(uint64_t key, size_t column) { return static_cast<float>(1 + (key + column) % 7); }

class RowsBench final : public Workload {
 public:
  RowsBench(Worker& worker, const BenchPlan& plan)
      : worker_(worker),
        plan_(plan),
        keys_(plan.bytes / (kWidth * sizeof(float))),
        rows_(keys_.size() * kWidth),
        gradients_(rows_.size()),
        untimed_((plan.keys - 1) / (keys_.size() * worker.workers()) + 1) {}

  uint64_t rounds() const override { return untimed_ + plan_.rounds; }

  absl::Status Declare() override {
    BANYAN_RETURN_IF_ERROR(
        ToAbsl(worker_.Declare({}, {Sgd{kBenchLearningRate}}, {{std::string(kTable), kWidth}})));
    pushes_.assign(plan_.keys, 0);
    std::vector<int> all(worker_.workers());
    std::iota(all.begin(), all.end(), 0);
    for (uint64_t round = untimed_; round < worker_.round(); ++round) Count(round, all);
    return absl::OkStatus();
  }

  absl::Status RunRound() override {
    const uint64_t round = worker_.round();
    if (round < untimed_) return MakeRows(round);
    Draw(round, worker_.rank());
    for (size_t index = 0; index < gradients_.size(); ++index)
      gradients_[index] = Slope(keys_[index / kWidth], index % kWidth);
    std::ranges::fill(rows_, NAN);
    BANYAN_RETURN_IF_ERROR(Await(worker_.Barrier()));
    BenchRound result{.number = round - untimed_, .start = absl::Now()};
    BANYAN_RETURN_IF_ERROR(Await(worker_.Lookup(kTable, keys_, rows_)));
    absl::SleepFor(plan_.compute);
    worker_.PushRows(kTable, keys_, gradients_);
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    result.end = absl::Now();
    BANYAN_RETURN_IF_ERROR(Await(worker_.Barrier()));
    result.verified = result.exact = Verify();
    result.checksum = ChecksumOf(std::as_bytes(std::span(rows_)));
    std::ranges::sort(keys_);
    result.counts = {{"keys", keys_.size()},
                     {"distinct_keys", keys_.size() - std::ranges::unique(keys_).size()}};
    Count(round, worker_.attendance().throughout);
    return plan_.Report(result);
  }

 private:
  absl::Status MakeRows(uint64_t round) {
    const uint64_t first =
        std::min((round * worker_.workers() + worker_.rank()) * keys_.size(), plan_.keys);
    const size_t count = std::min<size_t>(keys_.size(), plan_.keys - first);
    std::iota(keys_.begin(), keys_.end(), first);
    std::ranges::fill(gradients_, 0);
    worker_.PushRows(kTable, {keys_.data(), count},
                     {gradients_.data(), count * kWidth * sizeof(float)});
    return Await(worker_.EndRound());
  }

  // The n-th most common key comes in proportion to 1 / n. A multiplier scatters the keys.
  void Draw(uint64_t round, int rank) {
    const uint64_t stream = RandomBits(round, rank);
    const double span = std::log(static_cast<double>(plan_.keys) + 1);
    for (size_t index = 0; index < keys_.size(); ++index) {
      const double unit = static_cast<double>(RandomBits(stream, index) >> 11) * 0x1p-53;
      keys_[index] = static_cast<uint64_t>(std::exp(unit * span)) * 2'654'435'761 % plan_.keys;
    }
  }

  void Count(uint64_t round, const std::vector<int>& ranks) {
    for (const int rank : ranks) {
      Draw(round, rank);
      for (const uint64_t key : keys_) pushes_[key] += 1.0 / static_cast<double>(ranks.size());
    }
  }

  bool Verify() const {
    for (size_t index = 0; index < rows_.size(); ++index) {
      const uint64_t key = keys_[index / kWidth];
      const double expected = -kBenchLearningRate * pushes_[key] * Slope(key, index % kWidth);
      if (!(std::abs(rows_[index] - expected) <= 1e-4 * std::abs(expected))) return false;
    }
    return true;
  }

  Worker& worker_;
  const BenchPlan& plan_;
  std::vector<uint64_t> keys_;
  std::vector<float> rows_;
  std::vector<float> gradients_;
  const uint64_t untimed_;
  // `pushes_` says how often each key has been pushed, in the mean over workers.
  std::vector<double> pushes_;
};

}  // namespace

MadeWorkload MakeRowsBench(Worker& worker, const BenchPlan& plan) {
  return std::make_unique<RowsBench>(worker, plan);
}

}  // namespace banyan::cli
