// SweepBench times all-reduces of doubling sizes, and prints them as nccl-tests does, so that the
// two can be compared line by line.
#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/workloads/bench_data.h"
#include "cli/workloads/bench_plan.h"
#include "cli/workloads/public_status.h"

namespace banyan::cli {
namespace {

constexpr uint64_t kWarmUps = 5;

// Each size has a tensor of its own, and its rounds follow each other without a barrier. After the
// first round all workers have the mean, which the later ones must keep.
class SweepBench final : public Workload {
 public:
  SweepBench(Worker& worker, const BenchPlan& plan) : worker_(worker), plan_(plan) {
    for (uint64_t bytes = plan.min_bytes; bytes <= plan.bytes; bytes *= 2) sizes_.push_back(bytes);
  }

  absl::Status Allocate() { return values_.Allocate(plan_.device, sizes_.back()); }

  uint64_t rounds() const override { return sizes_.size() * RoundsForSize(); }

  absl::Status Declare() override {
    std::vector<Tensor> tensors;
    for (const uint64_t bytes : sizes_) {
      const BenchPlan one = {
          .type = plan_.type, .bytes = bytes, .buckets = 1, .device = plan_.device};
      tensors.push_back(one.Tensors(nullptr).front());
      tensors.back().name = absl::StrCat("bench", bytes);
    }
    BANYAN_RETURN_IF_ERROR(ToAbsl(worker_.Declare(tensors)));
    if (worker_.round() > 0) return absl::AbortedError("a sweep cannot go on after a lost worker");
    if (worker_.rank() == 0 && !plan_.json) {
      PrintLine(absl::StrFormat("#%12s %12s %9s %12s %8s %8s %7s", "size", "count", "type", "time",
                                "algbw", "busbw", "check"));
      PrintLine(absl::StrFormat("#%12s %12s %9s %12s %8s %8s", "(B)", "(elements)", "", "(us)",
                                "(GB/s)", "(GB/s)"));
    }
    return absl::OkStatus();
  }

  absl::Status RunRound() override {
    const uint64_t step = worker_.round() / RoundsForSize();
    const uint64_t turn = worker_.round() % RoundsForSize();
    const uint64_t bytes = sizes_[step];
    if (turn == 0) {
      BenchData::OfRank(step, worker_.rank())
          .Fill(plan_.type, std::span(values_.host).first(bytes));
      BANYAN_RETURN_IF_ERROR(values_.Publish());
    }
    if (turn == kWarmUps) {
      BANYAN_RETURN_IF_ERROR(Await(worker_.Barrier()));
      start_ = absl::Now();
    }
    worker_.AllReduce(absl::StrCat("bench", bytes), values_.Part(0, bytes));
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    if (turn + 1 < RoundsForSize()) return absl::OkStatus();
    const absl::Duration each = (absl::Now() - start_) / static_cast<int64_t>(plan_.rounds);
    BANYAN_RETURN_IF_ERROR(Await(worker_.Barrier()));
    BANYAN_RETURN_IF_ERROR(values_.Fetch());
    const bool right = plan_.lossy || HasMean(step);
    Print(bytes, absl::ToDoubleSeconds(each), right);
    return right ? absl::OkStatus()
                 : absl::DataLossError(absl::StrCat(FormatSize(bytes), " gave a wrong result"));
  }

 private:
  uint64_t RoundsForSize() const { return kWarmUps + plan_.rounds; }

  bool HasMean(uint64_t step) const {
    std::vector<int> ranks(worker_.workers());
    std::iota(ranks.begin(), ranks.end(), 0);
    const BenchData mean = BenchData::MeanOfRanks(step, ranks);
    // Each later round may round a mean of equal values once more, but seldom does.
    const auto roundings = static_cast<float>(std::min<uint64_t>(RoundsForSize(), 8));
    return BenchData::Approximates({&mean, 1}, plan_.type,
                                   std::span(values_.host).first(sizes_[step]), {}, 1, roundings);
  }

  // The bus bandwidth is what each link of a ring would need to be as fast.
  void Print(uint64_t bytes, double seconds, bool right) const {
    const double algorithm = static_cast<double>(bytes) / seconds / 1e9;
    const double bus = algorithm * 2 * (worker_.workers() - 1) / worker_.workers();
    if (plan_.json) {
      PrintLine(JsonLine({{"rank", worker_.rank()},
                          {"bytes", bytes},
                          {"seconds", seconds},
                          {"algbw_gb_s", algorithm},
                          {"busbw_gb_s", bus},
                          {"exact", right && !plan_.lossy}}));
    } else if (worker_.rank() == 0) {
      PrintLine(absl::StrFormat("%13d %12d %9s %12.1f %8.3f %8.3f %7s", bytes,
                                bytes / kernels::ElementSize(plan_.type),
                                kernels::ElementTypeName(plan_.type), seconds * 1e6, algorithm, bus,
                                plan_.lossy ? "lossy"
                                : right     ? "right"
                                            : "WRONG"));
    }
  }

  Worker& worker_;
  const BenchPlan& plan_;
  std::vector<uint64_t> sizes_;
  BenchArray values_;
  absl::Time start_;
};

}  // namespace

MadeWorkload MakeSweepBench(Worker& worker, const BenchPlan& plan) {
  auto bench = std::make_unique<SweepBench>(worker, plan);
  BANYAN_RETURN_IF_ERROR(bench->Allocate());
  return bench;
}

}  // namespace banyan::cli
