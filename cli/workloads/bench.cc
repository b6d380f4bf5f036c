#include "cli/workloads/bench.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/json.h"
#include "base/memory_limit.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/workloads/bench_plan.h"
#include "cli/workloads/public_status.h"
#include "model/model.h"
#include "worker/settings.h"

namespace banyan::cli {
namespace {

absl::StatusOr<BenchOp> ParseOp(std::string_view text) {
  if (text == "pull") return BenchOp::kPull;
  if (text == "allreduce") return BenchOp::kAllReduce;
  if (text == "step") return BenchOp::kStep;
  if (text == "rows") return BenchOp::kRows;
  return Invalid("--op ", Quoted(text), " is none of pull, allreduce, step and rows");
}

absl::StatusOr<kernels::ElementType> ParseType(std::string_view text) {
  for (uint8_t type = 0; type < kernels::kFloatTypes; ++type) {
    if (text == kernels::ElementTypeName(kernels::ElementType{type}))
      return kernels::ElementType{type};
  }
  return Invalid("--dtype ", Quoted(text), " is none of float32, float16 and bfloat16");
}

absl::Status CheckRows(const BenchPlan& plan) {
  if (plan.type != kernels::ElementType::kFloat32 || plan.device != nullptr || plan.buckets != 1)
    return Invalid("--op rows has one table of float32 on the host");
  if (Relaxation::OfJob().any)
    return Invalid("--op rows checks its rows only in synchronous rounds");
  if (plan.bytes < 256 || plan.bytes > 256 * kMiB)
    return Invalid("with --op rows, --size must lie between 256 bytes and 256 MiB");
  if (plan.keys == 0 || plan.keys > std::min<uint64_t>(UINT32_MAX, MemoryLimitBytes() / 8))
    return Invalid("--keys must be at least 1, with 8 bytes of this machine's memory for each");
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ReadMinSize(const std::string& text, const BenchPlan& plan) {
  BANYAN_ASSIGN_OR_RETURN(const uint64_t bytes, WithContext(ParseSize(text), "--min-size"));
  if (bytes == 0 || bytes > plan.bytes || bytes % kernels::ElementSize(plan.type) != 0) {
    return Invalid("--min-size must be a positive multiple of ", kernels::ElementSize(plan.type),
                   " bytes, and at most --size");
  }
  const auto refuse = [](std::string_view cause) {
    return Invalid("--min-size sweeps synchronous all-reduces, so it takes no ", cause);
  };
  if (plan.op != BenchOp::kAllReduce) return refuse("other --op");
  if (plan.buckets != 1) return refuse("--buckets");
  if (plan.compute != absl::ZeroDuration()) return refuse("--compute");
  if (Relaxation::OfJob().any) return refuse("--staleness, --quorum, --deadline or --asynchronous");
  return bytes;
}

absl::StatusOr<BenchPlan> ReadPlan(const BenchOptions& options) {
  BANYAN_ASSIGN_OR_RETURN(const BenchOp op, ParseOp(options.op));
  BANYAN_ASSIGN_OR_RETURN(const kernels::ElementType type, ParseType(options.dtype));
  BANYAN_ASSIGN_OR_RETURN(const uint64_t bytes, WithContext(ParseSize(options.size), "--size"));
  if (bytes == 0 || bytes % kernels::ElementSize(type) != 0) {
    return Invalid("--size must be a positive multiple of ", kernels::ElementSize(type),
                   " bytes, not ", bytes);
  }
  const uint64_t max_buckets =
      std::min<uint64_t>(model::kMaxTensors, bytes / kernels::ElementSize(type));
  if (options.buckets == 0 || options.buckets > max_buckets) {
    return Invalid("--buckets must lie between 1 and ", max_buckets);
  }
  const uint64_t needed = bytes * (op == BenchOp::kStep ? 3 : 1);
  if (needed > MemoryLimitBytes()) {
    return Invalid("--size ", options.size, " needs ", FormatSize(needed),
                   " of memory, and this process may use ", FormatSize(MemoryLimitBytes()));
  }
  BANYAN_ASSIGN_OR_RETURN(const uint32_t rank, worker::Settings().Count("rank", "0"));
  BANYAN_ASSIGN_OR_RETURN(gpu::Device * device, gpu::OpenNamedDevice(options.device, rank));
  if (options.rounds == 0) return Invalid("--rounds must be at least 1");
  BANYAN_ASSIGN_OR_RETURN(const absl::Duration compute, ReadCompute(options.compute_seconds));
  const std::string compression = worker::Settings().Text("compression", "none");
  const bool lossy = (op == BenchOp::kAllReduce || op == BenchOp::kStep) && compression != "none" &&
                     compression != "lossless";
  BenchPlan plan{
      op,           type,           bytes,   options.buckets, device,
      options.keys, options.rounds, compute, lossy,           !Relaxation::OfJob().asked};
  if (op == BenchOp::kRows) BANYAN_RETURN_IF_ERROR(CheckRows(plan));
  if (!options.min_size.empty()) {
    BANYAN_ASSIGN_OR_RETURN(plan.min_bytes, ReadMinSize(options.min_size, plan));
  }
  plan.json = options.json;
  return plan;
}

MadeWorkload MakeWorkload(Worker& worker, const BenchPlan& plan) {
  if (plan.min_bytes > 0) return MakeSweepBench(worker, plan);
  if (plan.op == BenchOp::kRows) return MakeRowsBench(worker, plan);
  const Relaxation relaxation = Relaxation::OfJob();
  return relaxation.any ? MakeRelaxedBench(worker, plan, relaxation)
                        : MakeLockstepBench(worker, plan);
}

std::string Speed(uint64_t bytes, absl::Duration time) {
  const Rate rate =
      Rate::BitsPerSecond(8 * static_cast<double>(bytes) / absl::ToDoubleSeconds(time));
  return absl::StrFormat("%.3f ms, %s", absl::ToDoubleMilliseconds(time), FormatRate(rate));
}

std::string RoundJson(int rank, const BenchRound& result) {
  const auto seconds = [](absl::Time time) {
    return absl::ToDoubleSeconds(time - absl::UnixEpoch());
  };
  Json json = {{"round", result.number},
               {"start_s", seconds(result.start)},
               {"end_s", seconds(result.end)},
               {"verified", result.verified},
               {"checksum", absl::StrFormat("%08x", result.checksum)},
               {"rank", rank},
               {"exact", result.exact}};
  for (const auto& [name, count] : result.counts) json[name] = count;
  return JsonLine(json);
}

}  // namespace

absl::Status RunBench(const BenchOptions& options, std::stop_token stop) {
  Driver driver(std::move(stop));
  BANYAN_ASSIGN_OR_RETURN(BenchPlan plan, ReadPlan(options));
  const uint64_t bytes = plan.bytes;
  Result<Worker> worker = Worker::Join();
  if (!worker.ok()) return ToAbsl(worker.status());
  const bool narrates = !options.json && worker->rank() == 0;
  std::vector<absl::Duration> times;
  plan.report = [&](const BenchRound& result) {
    if (options.json) PrintLine(RoundJson(worker->rank(), result));
    if (!narrates || !result.verified) return;
    times.push_back(result.end - result.start);
    PrintLine(absl::StrCat("round ", result.number, ": ", Speed(bytes, times.back())));
  };
  BANYAN_ASSIGN_OR_RETURN(const std::unique_ptr<Workload> bench, MakeWorkload(*worker, plan));
  BANYAN_RETURN_IF_ERROR(driver.Run(*worker, *bench));
  if (times.empty()) return absl::OkStatus();
  std::ranges::sort(times);
  PrintLine(absl::StrCat(options.op, " of ", FormatSize(bytes), " on ",
                         Counted(worker->workers(), "worker"),
                         ", median at rank 0: ", Speed(bytes, times[times.size() / 2]),
                         !plan.lossy               ? "; every element verified"
                         : Relaxation::OfJob().any ? ""
                                                   : "; all workers agree"));
  return absl::OkStatus();
}

}  // namespace banyan::cli
