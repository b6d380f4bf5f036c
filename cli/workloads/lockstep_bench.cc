// LockstepBench times synchronous rounds, in which every worker knows what it must get.
#include <algorithm>
#include <array>
#include <cmath>

#include "absl/time/clock.h"
#include "base/status.h"
#include "cli/workloads/bench_data.h"
#include "cli/workloads/bench_plan.h"
#include "cli/workloads/public_status.h"
#include "kernels/search.h"

namespace banyan::cli {
namespace {

using Op = BenchOp;

constexpr std::string_view kChecksum = "checksum";

// A timed round of pulls follows an untimed one that stores. A lossy one is followed by one that
// compares.
class LockstepBench final : public Workload {
 public:
  LockstepBench(Worker& worker, const BenchPlan& plan)
      : worker_(worker),
        plan_(plan),
        op_(plan.op),
        type_(plan.type),
        stride_(op_ == Op::kPull || plan.lossy ? 2 : 1),
        buckets_(plan.Buckets()) {}

  absl::Status Allocate() {
    BANYAN_RETURN_IF_ERROR(result_.Allocate(plan_.device, plan_.bytes));
    BANYAN_RETURN_IF_ERROR(gradient_.Allocate(plan_.device, op_ == Op::kStep ? plan_.bytes : 0));
    before_.resize(gradient_.host.size());
    return result_.Publish();
  }

  uint64_t rounds() const override { return plan_.rounds * stride_; }

  absl::Status Declare() override {
    std::vector<Tensor> tensors = plan_.Tensors(before_.empty() ? nullptr : &result_);
    if (plan_.lossy) tensors.push_back({std::string(kChecksum), {5}});
    std::vector<Optimizer> optimizers;
    if (op_ == Op::kStep) optimizers.emplace_back(Sgd{.learning_rate = kBenchLearningRate});
    BANYAN_RETURN_IF_ERROR(ToAbsl(worker_.Declare(tensors, optimizers)));
    first_round_ = worker_.round();
    // Rank 0 may have missed any number of its turns.
    stored_.clear();
    for (uint64_t number = (first_round_ + 1) / 2; op_ == Op::kPull && number-- > 0;)
      stored_.push_back(BenchData::OfRank(number, 0));
    stored_.emplace_back();
    timed_.reset();
    BANYAN_RETURN_IF_ERROR(result_.Fetch());
    had_values_ =
        std::ranges::any_of(result_.host, [](std::byte byte) { return byte != std::byte{0}; });
    return absl::OkStatus();
  }

  absl::Status RunRound() override {
    const uint64_t number = worker_.round() / stride_;
    const bool first = worker_.round() % stride_ == 0;
    if (op_ == Op::kPull && first) return Store(number);
    if (plan_.lossy && !first) {
      BANYAN_RETURN_IF_ERROR(Compare());
    } else {
      BANYAN_ASSIGN_OR_RETURN(timed_, Time(number));
      if (plan_.lossy) return absl::OkStatus();
    }
    return timed_ ? plan_.Report(*timed_) : absl::OkStatus();
  }

 private:
  absl::Status Barrier() { return plan_.barriers ? Await(worker_.Barrier()) : absl::OkStatus(); }

  // The barriers keep every worker's preparing and checking out of the others' timed part.
  absl::StatusOr<BenchRound> Time(uint64_t number) {
    Prepare(number);
    BANYAN_RETURN_IF_ERROR(result_.Publish());
    BANYAN_RETURN_IF_ERROR(gradient_.Publish());
    BANYAN_RETURN_IF_ERROR(Barrier());
    BenchRound result{.number = number, .start = absl::Now()};
    absl::SleepFor(plan_.compute);
    for (const Bucket& bucket : buckets_) {
      const Buffer values = bucket.In(result_);
      op_ == Op::kAllReduce ? worker_.AllReduce(bucket.name, values)
                            : worker_.Pull(bucket.name, values);
      if (op_ == Op::kStep) worker_.Push(bucket.name, {bucket.In(gradient_).data, bucket.bytes});
    }
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    result.end = absl::Now();
    BANYAN_RETURN_IF_ERROR(Barrier());
    BANYAN_RETURN_IF_ERROR(result_.Fetch());
    result.verified = result.exact = Verify(number);
    result.checksum = ChecksumOf(result_.host);
    return result;
  }

  void Prepare(uint64_t number) {
    const BenchData own = BenchData::OfRank(number, worker_.rank());
    if (op_ == Op::kAllReduce) return own.Fill(type_, result_.host);
    if (op_ == Op::kStep) own.Fill(type_, gradient_.host);
    if (!before_.empty()) before_.swap(result_.host);
    std::ranges::fill(result_.host, std::byte{0xff});  // These bytes are a NaN in every type.
  }

  absl::Status Store(uint64_t number) {
    if (worker_.rank() == 0) {
      BenchData::OfRank(number, 0).Fill(type_, result_.host);
      BANYAN_RETURN_IF_ERROR(result_.Publish());
      for (const Bucket& bucket : buckets_)
        worker_.Store(bucket.name, {bucket.In(result_).data, bucket.bytes});
    }
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    if (worker_.attendance().throughout.front() == 0) stored_.clear();
    stored_.insert(stored_.begin(), BenchData::OfRank(number, 0));
    return absl::OkStatus();
  }

  // The mean of the checksums' bytes is this worker's own where all agree. A worker that has just
  // joined sends zeros.
  absl::Status Compare() {
    std::array<float, 5> own{};
    for (int byte = 0; timed_ && byte < 4; ++byte)
      own[byte] = static_cast<float>((timed_->checksum >> (8 * byte)) & 0xff);
    own[4] = timed_ ? 1 : 0;
    std::array mean = own;
    worker_.AllReduce(kChecksum, mean);
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    if (!timed_) return absl::OkStatus();
    timed_->verified =
        std::ranges::equal(
            own, mean,
            [&](float mine, float all) { return std::abs(mine * mean[4] - all) < 1e-3F; }) &&
        std::isfinite(kernels::LargestMagnitude(type_, result_.host.data(),
                                                result_.host.size() / kernels::ElementSize(type_)));
    return absl::OkStatus();
  }

  bool Verify(uint64_t number) {
    if (op_ == Op::kPull) return BenchData::Equals(stored_, type_, result_.host);
    // Each chunk is the mean over the workers that were still there.
    constexpr size_t kMaxDropouts = 8;
    const Attendance attendance = worker_.attendance();
    std::vector<BenchData> means;
    for (uint32_t subset = 0; subset < 1U << std::min(attendance.partly.size(), kMaxDropouts);
         ++subset) {
      std::vector<int> ranks = attendance.throughout;
      for (size_t index = 0; index < attendance.partly.size(); ++index) {
        if ((subset >> (index % kMaxDropouts) & 1) != 0) ranks.push_back(attendance.partly[index]);
      }
      means.push_back(BenchData::MeanOfRanks(number, ranks));
    }
    // Chunks that were stepped before all workers were lost are not stepped again.
    if (op_ == Op::kStep && worker_.round() == first_round_ + 1 && had_values_)
      means.emplace_back();
    return BenchData::Approximates(means, type_, result_.host, before_,
                                   op_ == Op::kStep ? -kBenchLearningRate : 1);
  }

  Worker& worker_;
  const BenchPlan& plan_;
  const Op op_;
  const kernels::ElementType type_;
  const uint64_t stride_;
  const std::vector<Bucket> buckets_;
  uint64_t first_round_ = 0;
  bool had_values_ = false;        // The job had values at the declaration.
  std::vector<BenchData> stored_;  // The shards may hold any of these values, newest first.
  std::optional<BenchRound> timed_;
  BenchArray result_;
  BenchArray gradient_;
  std::vector<std::byte> before_;  // The parameters had these values before the round.
};

}  // namespace

MadeWorkload MakeLockstepBench(Worker& worker, const BenchPlan& plan) {
  auto bench = std::make_unique<LockstepBench>(worker, plan);
  BANYAN_RETURN_IF_ERROR(bench->Allocate());
  return bench;
}

}  // namespace banyan::cli
