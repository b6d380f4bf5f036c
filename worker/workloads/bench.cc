#include "worker/workloads/bench.h"

#include <algorithm>
#include <array>
#include <cmath>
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
#include "worker/workloads/public_status.h"

namespace banyan {
namespace {

constexpr std::string_view kChecksum = "checksum";
constexpr float kLearningRate = 0.125F;

enum class Op { kPull, kAllReduce, kStep };

struct RoundResult {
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

class Bench {
 public:
  Bench(Worker& worker, Op op, const Payloads& payloads, absl::Duration compute, bool lossy)
      : worker_(worker),
        op_(op),
        type_(payloads.type),
        compute_(compute),
        lossy_(lossy),
        payloads_(payloads) {
    const uint64_t elements = payloads.bytes / ElementSize(type_);
    for (uint64_t index = 0, offset = 0; index < payloads.buckets; ++index) {
      const uint64_t end = elements * (index + 1) / payloads.buckets * ElementSize(type_);
      buckets_.push_back({absl::StrCat("bench", index), offset, end - offset});
      offset = end;
    }
  }

  absl::Status Declare() {
    gpu::Device* device = payloads_.device;
    BANYAN_RETURN_IF_ERROR(result_.Allocate(device, payloads_.bytes));
    BANYAN_RETURN_IF_ERROR(gradient_.Allocate(device, op_ == Op::kStep ? payloads_.bytes : 0));
    before_.resize(gradient_.host.size());
    std::vector<Tensor> tensors;
    tensors.reserve(buckets_.size());
    for (const Bucket& bucket : buckets_) {
      tensors.push_back(
          {.name = bucket.name,
           .shape = {static_cast<int64_t>(bucket.bytes / ElementSize(type_))},
           .type = static_cast<DataType>(type_),
           .gpu = device != nullptr ? std::optional(device->ordinal()) : std::nullopt});
    }
    if (lossy_) tensors.push_back({std::string(kChecksum), {1}});
    std::vector<Optimizer> optimizers;
    if (op_ == Op::kStep) optimizers.emplace_back(Sgd{.learning_rate = kLearningRate});
    return ToAbsl(worker_.Declare(tensors, optimizers));
  }

  // The barriers keep every worker's preparing and checking out of the others' timed part.
  absl::StatusOr<RoundResult> RunRound(uint64_t round) {
    BANYAN_RETURN_IF_ERROR(Prepare(round));
    BANYAN_RETURN_IF_ERROR(result_.Publish());
    BANYAN_RETURN_IF_ERROR(gradient_.Publish());
    BANYAN_RETURN_IF_ERROR(Await(worker_.Barrier()));
    RoundResult result{.start = absl::Now()};
    absl::SleepFor(compute_);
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
    result.verified = result.exact = Verify(round);
    result.checksum = static_cast<uint32_t>(absl::ComputeCrc32c(
        {reinterpret_cast<const char*>(result_.host.data()), result_.host.size()}));
    if (lossy_) {
      std::array<uint32_t, 1> first = {result.checksum};
      worker_.Broadcast(kChecksum, first, 0);
      BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
      result.verified = first[0] == result.checksum &&
                        std::isfinite(LargestMagnitude(type_, result_.host.data(),
                                                       result_.host.size() / ElementSize(type_)));
    }
    return result;
  }

 private:
  struct Bucket {
    std::string name;
    uint64_t offset;
    uint64_t bytes;

    Buffer In(BenchArray& all) const { return all.Part(offset, bytes); }
  };

  absl::Status Prepare(uint64_t round) {
    const BenchData own = BenchData::OfRank(round, worker_.rank());
    if (op_ == Op::kAllReduce) {
      own.Fill(type_, result_.host);
      return absl::OkStatus();
    }
    if (op_ == Op::kStep) {
      own.Fill(type_, gradient_.host);
      before_.swap(result_.host);
    } else {
      // An untimed round puts new parameters on the shards.
      if (worker_.rank() == 0) {
        own.Fill(type_, result_.host);
        BANYAN_RETURN_IF_ERROR(result_.Publish());
        for (const Bucket& bucket : buckets_)
          worker_.Store(bucket.name, {bucket.In(result_).data, bucket.bytes});
      }
      BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    }
    std::ranges::fill(result_.host, std::byte{0xff});  // A NaN in every type.
    return absl::OkStatus();
  }

  bool Verify(uint64_t round) const {
    if (op_ == Op::kPull) return BenchData::OfRank(round, 0).Equals(type_, result_.host);
    return BenchData::MeanOfRanks(round, worker_.workers())
        .Approximates(type_, result_.host, before_, op_ == Op::kStep ? -kLearningRate : 1);
  }

  Worker& worker_;
  const Op op_;
  const ElementType type_;
  const absl::Duration compute_;
  const bool lossy_;
  const Payloads payloads_;
  std::vector<Bucket> buckets_;
  BenchArray result_;
  BenchArray gradient_;
  std::vector<std::byte> before_;  // The parameters before the step.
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

std::string Json(uint64_t round, int rank, const RoundResult& result) {
  const auto seconds = [](absl::Time time) {
    return absl::ToDoubleSeconds(time - absl::UnixEpoch());
  };
  return absl::StrFormat(
      R"({"round": %d, "start_s": %.6f, "end_s": %.6f, "verified": %v, "checksum": "%08x", "rank": %d, "exact": %v})",
      round, seconds(result.start), seconds(result.end), result.verified, result.checksum, rank,
      result.exact);
}

}  // namespace

absl::Status RunBench(const BenchOptions& options) {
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
  Bench bench(*worker, op, payloads, absl::Seconds(options.compute_seconds), lossy);
  BANYAN_RETURN_IF_ERROR(bench.Declare());

  const bool narrates = !options.json && worker->rank() == 0;
  std::vector<absl::Duration> times;
  for (uint64_t round = 0; round < options.rounds; ++round) {
    BANYAN_ASSIGN_OR_RETURN(const RoundResult result, bench.RunRound(round));
    if (options.json) PrintLine(Json(round, worker->rank(), result));
    if (!result.verified)
      return absl::DataLossError(absl::StrCat("round ", round, " gave a wrong result"));
    if (!narrates) continue;
    times.push_back(result.end - result.start);
    PrintLine(absl::StrCat("round ", round, ": ", Speed(bytes, times.back())));
  }
  if (narrates) {
    std::ranges::sort(times);
    PrintLine(absl::StrCat(options.op, " of ", FormatSize(bytes), " on ",
                           Counted(worker->workers(), "worker"),
                           ", median at rank 0: ", Speed(bytes, times[times.size() / 2]),
                           lossy ? "; all workers agree" : "; every element verified"));
  }
  return ToAbsl(worker->Close());
}

}  // namespace banyan
