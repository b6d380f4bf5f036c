// RelaxedBench times relaxed rounds. A worker cannot know what was added in the rounds that it
// missed, so all data is a * x + b * y with one x and y, and a small tensor takes a, b and 1
// through the same calls. Every element must follow from that tensor, and its 1 shows a wrong
// divisor.
#include <algorithm>
#include <array>
#include <cmath>

#include "absl/time/clock.h"
#include "base/random.h"
#include "base/status.h"
#include "cli/workloads/bench_data.h"
#include "cli/workloads/bench_plan.h"
#include "cli/workloads/public_status.h"
#include "kernels/search.h"

namespace banyan::cli {
namespace {

constexpr std::string_view kFactors = "factors";

class RelaxedBench final : public Workload {
 public:
  RelaxedBench(Worker& worker, const BenchPlan& plan, const Relaxation& relaxation)
      : worker_(worker),
        plan_(plan),
        relaxation_(relaxation),
        buckets_(plan.Buckets()),
        untimed_(plan.op == BenchOp::kPull ? 1 : 0) {}

  absl::Status Allocate() {
    BANYAN_RETURN_IF_ERROR(result_.Allocate(plan_.device, plan_.bytes));
    return gradient_.Allocate(plan_.device, plan_.op == BenchOp::kStep ? plan_.bytes : 0);
  }

  uint64_t rounds() const override { return untimed_ + plan_.rounds; }

  absl::Status Declare() override {
    std::vector<Tensor> tensors = plan_.Tensors(nullptr);
    tensors.push_back({std::string(kFactors), {3}});
    std::vector<Optimizer> optimizers;
    if (plan_.op == BenchOp::kStep) optimizers.emplace_back(Sgd{kBenchLearningRate});
    return ToAbsl(worker_.Declare(tensors, optimizers));
  }

  absl::Status RunRound() override {
    const uint64_t round = worker_.round();
    if (round < untimed_) return Store();
    BANYAN_RETURN_IF_ERROR(Prepare(round));
    BenchRound result{.start = absl::Now()};
    absl::SleepFor(plan_.compute);
    Call(kFactors, own_factors_, factors_);
    for (const Bucket& bucket : buckets_) {
      Call(bucket.name, bucket.In(plan_.op == BenchOp::kStep ? gradient_ : result_),
           bucket.In(result_));
    }
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    result.end = absl::Now();
    BANYAN_RETURN_IF_ERROR(result_.Fetch());
    result.number = (relaxation_.skips ? worker_.version() - 1 : round) - untimed_;
    result.verified = Verify();
    result.exact = result.verified && !plan_.lossy;
    result.checksum = ChecksumOf(result_.host);
    result.counts = {{"version", worker_.version() - untimed_},
                     {"counted", worker_.attendance().throughout.size()}};
    return plan_.Report(result);
  }

 private:
  using Factors = std::array<float, 3>;

  // The factors are the same at all workers, so that a fault in mid-round changes no chunk's mean.
  // Where a round may get gradients of several, they are the same in all rounds too.
  Factors FactorsOf(uint64_t round) const {
    if (relaxation_.carries || plan_.op == BenchOp::kPull) return {1, 0, 1};
    const uint64_t bits = RandomBits(3, round);
    return {(round % 2 == 0 ? 1.0F : -1.0F) + SignedUnit(bits) / 2, SignedUnit(bits >> 32), 1};
  }

  absl::Status Prepare(uint64_t round) {
    factors_ = own_factors_ = FactorsOf(round);
    const BenchData data = BenchData::Mix(factors_[0], factors_[1]);
    if (plan_.op == BenchOp::kAllReduce) {
      data.Fill(plan_.type, result_.host);
    } else {
      data.Fill(plan_.type, gradient_.host);
      std::ranges::fill(result_.host, std::byte{0xff});  // These bytes are a NaN in every type.
      factors_.fill(NAN);
    }
    BANYAN_RETURN_IF_ERROR(gradient_.Publish());
    return result_.Publish();
  }

  void Call(std::string_view name, Buffer gradient, Buffer values) {
    plan_.op == BenchOp::kAllReduce ? worker_.AllReduce(name, values) : worker_.Pull(name, values);
    if (plan_.op == BenchOp::kStep) worker_.Push(name, {gradient.data, gradient.bytes});
  }

  // The benchmark stores only once, since a round that stores cannot do without its sender.
  absl::Status Store() {
    BANYAN_RETURN_IF_ERROR(ToAbsl(worker_.MakeRoundExact()));
    if (worker_.rank() == worker_.attendance().throughout.front()) {
      own_factors_ = FactorsOf(0);
      BenchData::Mix(own_factors_[0], own_factors_[1]).Fill(plan_.type, result_.host);
      BANYAN_RETURN_IF_ERROR(result_.Publish());
      worker_.Store(kFactors, own_factors_);
      for (const Bucket& bucket : buckets_)
        worker_.Store(bucket.name, {bucket.In(result_).data, bucket.bytes});
    }
    return Await(worker_.EndRound());
  }

  bool Verify() const {
    const auto version = static_cast<float>(worker_.version());
    const float rounding = plan_.op == BenchOp::kStep ? 2e-7F * version : 0;
    if (plan_.op != BenchOp::kStep) {
      if (!(std::abs(factors_[2] - 1) < 1e-4F)) return false;
    } else if (const float steps = -factors_[2] / kBenchLearningRate;
               // A round makes no step where all that it counts are lost.
               !(steps >= 0 && steps < version + 0.5F) ||
               (steps == 0 && !worker_.attendance().throughout.empty()) ||
               (!relaxation_.scaled &&
                std::abs(steps - std::round(steps)) > 1e-3F + rounding * steps)) {
      return false;
    }
    if (plan_.lossy) {
      return std::isfinite(kernels::LargestMagnitude(
          plan_.type, result_.host.data(), result_.host.size() / kernels::ElementSize(plan_.type)));
    }
    const BenchData expected = BenchData::Mix(factors_[0], factors_[1]);
    // Each step's gradient was rounded to the tensors' type.
    const float steps = plan_.op == BenchOp::kStep ? version : 0;
    return BenchData::Approximates({&expected, 1}, plan_.type, result_.host, {}, 1, 1 + steps / 32);
  }

  Worker& worker_;
  const BenchPlan& plan_;
  const Relaxation relaxation_;
  const std::vector<Bucket> buckets_;
  const uint64_t untimed_;
  Factors own_factors_{};
  Factors factors_{};
  BenchArray result_;
  BenchArray gradient_;
};

}  // namespace

MadeWorkload MakeRelaxedBench(Worker& worker, const BenchPlan& plan, const Relaxation& relaxation) {
  auto bench = std::make_unique<RelaxedBench>(worker, plan, relaxation);
  BANYAN_RETURN_IF_ERROR(bench->Allocate());
  return bench;
}

}  // namespace banyan::cli
