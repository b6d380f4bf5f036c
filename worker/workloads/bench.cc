#include "worker/workloads/bench.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "banyan/worker.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "base/units.h"
#include "kernels/search.h"
#include "model/model.h"
#include "worker/settings.h"
#include "worker/workloads/bench_array.h"
#include "worker/workloads/bench_data.h"
#include "worker/workloads/driver.h"
#include "worker/workloads/public_status.h"

namespace banyan {
namespace {

constexpr std::string_view kChecksum = "checksum";
constexpr float kLearningRate = 0.125F;

enum class Op { kPull, kAllReduce, kStep };

struct RoundResult {
  uint64_t number = 0;
  absl::Time start;
  absl::Time end;
  bool exact = false;
  bool verified = false;
  uint32_t checksum = 0;
};

struct Payloads {
  ElementType type;
  uint64_t bytes;
  uint32_t buckets;
  gpu::Device* device;
};

struct BenchPlan {
  Op op;
  Payloads payloads;
  uint64_t rounds;  // Timed ones.
  absl::Duration compute;
  bool lossy;
};

// A timed round of pulls follows an untimed one that stores. A lossy one is followed by one that
// compares.
class Bench final : public Workload {
 public:
  Bench(Worker& worker, const BenchPlan& plan, std::function<void(const RoundResult&)> report)
      : worker_(worker),
        plan_(plan),
        op_(plan.op),
        type_(plan.payloads.type),
        stride_(op_ == Op::kPull || plan.lossy ? 2 : 1),
        report_(std::move(report)) {
    const Payloads& payloads = plan.payloads;
    const uint64_t elements = payloads.bytes / ElementSize(type_);
    for (uint64_t index = 0, offset = 0; index < payloads.buckets; ++index) {
      const uint64_t end = elements * (index + 1) / payloads.buckets * ElementSize(type_);
      buckets_.push_back({absl::StrCat("bench", index), offset, end - offset});
      offset = end;
    }
  }

  absl::Status Allocate() {
    const Payloads& payloads = plan_.payloads;
    BANYAN_RETURN_IF_ERROR(result_.Allocate(payloads.device, payloads.bytes));
    BANYAN_RETURN_IF_ERROR(
        gradient_.Allocate(payloads.device, op_ == Op::kStep ? payloads.bytes : 0));
    before_.resize(gradient_.host.size());
    return result_.Publish();
  }

  uint64_t rounds() const override { return plan_.rounds * stride_; }

  absl::Status Declare() override {
    const gpu::Device* device = plan_.payloads.device;
    std::vector<Tensor> tensors;
    tensors.reserve(buckets_.size());
    for (const Bucket& bucket : buckets_) {
      tensors.push_back(
          {.name = bucket.name,
           .shape = {static_cast<int64_t>(bucket.bytes / ElementSize(type_))},
           .type = static_cast<DataType>(type_),
           .gpu = device != nullptr ? std::optional(device->ordinal()) : std::nullopt,
           .resumed = before_.empty() ? std::nullopt : std::optional(bucket.In(result_))});
    }
    if (plan_.lossy) tensors.push_back({std::string(kChecksum), {5}});
    std::vector<Optimizer> optimizers;
    if (op_ == Op::kStep) optimizers.emplace_back(Sgd{.learning_rate = kLearningRate});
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
    if (!timed_) return absl::OkStatus();
    report_(*timed_);
    return timed_->verified
               ? absl::OkStatus()
               : absl::DataLossError(absl::StrCat("round ", number, " gave a wrong result"));
  }

 private:
  struct Bucket {
    std::string name;
    uint64_t offset;
    uint64_t bytes;

    Buffer In(BenchArray& all) const { return all.Part(offset, bytes); }
  };

  // The barriers keep every worker's preparing and checking out of the others' timed part.
  absl::StatusOr<RoundResult> Time(uint64_t number) {
    Prepare(number);
    BANYAN_RETURN_IF_ERROR(result_.Publish());
    BANYAN_RETURN_IF_ERROR(gradient_.Publish());
    BANYAN_RETURN_IF_ERROR(Await(worker_.Barrier()));
    RoundResult result{.number = number, .start = absl::Now()};
    absl::SleepFor(plan_.compute);
    for (const Bucket& bucket : buckets_) {
      const Buffer values = bucket.In(result_);
      op_ == Op::kAllReduce ? worker_.AllReduce(bucket.name, values)
                            : worker_.Pull(bucket.name, values);
      if (op_ == Op::kStep) worker_.Push(bucket.name, {bucket.In(gradient_).data, bucket.bytes});
    }
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    result.end = absl::Now();
    BANYAN_RETURN_IF_ERROR(Await(worker_.Barrier()));
    BANYAN_RETURN_IF_ERROR(result_.Fetch());
    result.verified = result.exact = Verify(number);
    result.checksum = static_cast<uint32_t>(absl::ComputeCrc32c(
        {reinterpret_cast<const char*>(result_.host.data()), result_.host.size()}));
    return result;
  }

  void Prepare(uint64_t number) {
    const BenchData own = BenchData::OfRank(number, worker_.rank());
    if (op_ == Op::kAllReduce) return own.Fill(type_, result_.host);
    if (op_ == Op::kStep) own.Fill(type_, gradient_.host);
    if (!before_.empty()) before_.swap(result_.host);
    std::ranges::fill(result_.host, std::byte{0xff});  // A NaN in every type.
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

  // The mean of the checksums' bytes is this worker's own where all agree. One that has just come
  // sends zeros.
  absl::Status Compare() {
    std::array<float, 5> own{};
    for (int byte = 0; timed_ && byte < 4; ++byte)
      own[byte] = static_cast<float>((timed_->checksum >> (8 * byte)) & 0xff);
    own[4] = timed_ ? 1 : 0;
    std::array mean = own;
    worker_.AllReduce(kChecksum, mean);
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    if (!timed_) return absl::OkStatus();
    timed_->verified = std::ranges::equal(own, mean,
                                          [&](float mine, float all) {
                                            return std::abs(mine * mean[4] - all) < 1e-3F;
                                          }) &&
                       std::isfinite(LargestMagnitude(type_, result_.host.data(),
                                                      result_.host.size() / ElementSize(type_)));
    return absl::OkStatus();
  }

  bool Verify(uint64_t number) {
    if (op_ == Op::kPull) return BenchData::Equals(stored_, type_, result_.host);
    // Each chunk is the mean over those who were still there.
    constexpr size_t kMostDropouts = 8;
    const Attendance attendance = worker_.attendance();
    std::vector<BenchData> means;
    for (uint32_t subset = 0; subset < 1U << std::min(attendance.partly.size(), kMostDropouts);
         ++subset) {
      std::vector<int> ranks = attendance.throughout;
      for (size_t index = 0; index < attendance.partly.size(); ++index) {
        if ((subset >> (index % kMostDropouts) & 1) != 0) ranks.push_back(attendance.partly[index]);
      }
      means.push_back(BenchData::MeanOfRanks(number, ranks));
    }
    // Chunks that were stepped before all workers were lost are not stepped again.
    if (op_ == Op::kStep && worker_.round() == first_round_ + 1 && had_values_)
      means.emplace_back();
    return BenchData::Approximates(means, type_, result_.host, before_,
                                   op_ == Op::kStep ? -kLearningRate : 1);
  }

  Worker& worker_;
  const BenchPlan plan_;
  const Op op_;
  const ElementType type_;
  const uint64_t stride_;
  const std::function<void(const RoundResult&)> report_;
  uint64_t first_round_ = 0;
  bool had_values_ = false;        // At the declaration.
  std::vector<BenchData> stored_;  // What the shards may hold, newest first.
  std::optional<RoundResult> timed_;
  std::vector<Bucket> buckets_;
  BenchArray result_;
  BenchArray gradient_;
  std::vector<std::byte> before_;  // The parameters before the round.
};

absl::StatusOr<Op> ParseOp(std::string_view text) {
  if (text == "pull") return Op::kPull;
  if (text == "allreduce") return Op::kAllReduce;
  if (text == "step") return Op::kStep;
  return Invalid("--op ", Quoted(text), " is none of pull, allreduce and step");
}

absl::StatusOr<ElementType> ParseType(std::string_view text) {
  for (uint8_t type = 0; type < kElementTypes; ++type) {
    if (text == ElementTypeName(ElementType{type})) return ElementType{type};
  }
  return Invalid("--dtype ", Quoted(text), " is none of float32, float16 and bfloat16");
}

absl::StatusOr<Payloads> ParsePayloads(const BenchOptions& options, Op op) {
  BANYAN_ASSIGN_OR_RETURN(const ElementType type, ParseType(options.dtype));
  const absl::StatusOr<uint64_t> bytes = ParseSize(options.size);
  if (!bytes.ok()) return WithContext(bytes.status(), "--size");
  if (*bytes == 0 || *bytes % ElementSize(type) != 0) {
    return Invalid("--size must be a positive multiple of ", ElementSize(type), " bytes, not ",
                   *bytes);
  }
  const uint64_t most_buckets = std::min<uint64_t>(kMaxTensors, *bytes / ElementSize(type));
  if (options.buckets == 0 || options.buckets > most_buckets) {
    return Invalid("--buckets must lie between 1 and ", most_buckets);
  }
  const uint64_t needed = *bytes * (op == Op::kStep ? 3 : 1);
  if (needed > PhysicalMemoryBytes()) {
    return Invalid("--size ", options.size, " needs ", FormatSize(needed),
                   " of memory, and this machine has ", FormatSize(PhysicalMemoryBytes()));
  }
  BANYAN_ASSIGN_OR_RETURN(const uint32_t rank, Settings().Count("rank", "0"));
  BANYAN_ASSIGN_OR_RETURN(gpu::Device * device, gpu::OpenNamedDevice(options.device, rank));
  return Payloads{type, *bytes, options.buckets, device};
}

std::string Speed(uint64_t bytes, absl::Duration time) {
  const Rate rate =
      Rate::BitsPerSecond(8 * static_cast<double>(bytes) / absl::ToDoubleSeconds(time));
  return absl::StrFormat("%.3f ms, %s", absl::ToDoubleMilliseconds(time), FormatRate(rate));
}

std::string Json(int rank, const RoundResult& result) {
  const auto seconds = [](absl::Time time) {
    return absl::ToDoubleSeconds(time - absl::UnixEpoch());
  };
  return absl::StrFormat(
      R"({"round": %d, "start_s": %.6f, "end_s": %.6f, "verified": %v, "checksum": "%08x", "rank": %d, "exact": %v})",
      result.number, seconds(result.start), seconds(result.end), result.verified, result.checksum,
      rank, result.exact);
}

}  // namespace

absl::Status RunBench(const BenchOptions& options, std::stop_token stop) {
  Driver driver(std::move(stop));
  BANYAN_ASSIGN_OR_RETURN(const Op op, ParseOp(options.op));
  BANYAN_ASSIGN_OR_RETURN(const Payloads payloads, ParsePayloads(options, op));
  const uint64_t bytes = payloads.bytes;
  if (options.rounds == 0) return Invalid("--rounds must be at least 1");
  if (!(options.compute_seconds >= 0 && options.compute_seconds <= 86400)) {
    return Invalid("--compute must lie between 0 and 86400 seconds");
  }
  Result<Worker> worker = Worker::Join();
  if (!worker.ok()) return ToAbsl(worker.status());
  const std::string compression = Settings().Text("compression", "none");
  const bool lossy = op != Op::kPull && compression != "none" && compression != "lossless";
  const bool narrates = !options.json && worker->rank() == 0;
  std::vector<absl::Duration> times;
  const auto report = [&](const RoundResult& result) {
    if (options.json) PrintLine(Json(worker->rank(), result));
    if (!narrates || !result.verified) return;
    times.push_back(result.end - result.start);
    PrintLine(absl::StrCat("round ", result.number, ": ", Speed(bytes, times.back())));
  };
  Bench bench(*worker,
              {op, payloads, options.rounds, absl::Seconds(options.compute_seconds), lossy},
              report);
  BANYAN_RETURN_IF_ERROR(bench.Allocate());
  BANYAN_RETURN_IF_ERROR(driver.Run(*worker, bench));
  if (times.empty()) return absl::OkStatus();
  std::ranges::sort(times);
  PrintLine(absl::StrCat(options.op, " of ", FormatSize(bytes), " on ",
                         Counted(worker->workers(), "worker"),
                         ", median at rank 0: ", Speed(bytes, times[times.size() / 2]),
                         lossy ? "; all workers agree" : "; every element verified"));
  return absl::OkStatus();
}

}  // namespace banyan
