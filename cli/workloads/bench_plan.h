// The benchmark's workloads share a BenchPlan, which says what to run, and report BenchRounds.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "banyan/worker.h"
#include "cli/workloads/bench_array.h"
#include "cli/workloads/driver.h"
#include "kernels/element_type.h"

namespace banyan::cli {

inline constexpr float kBenchLearningRate = 0.125F;

enum class BenchOp { kPull, kAllReduce, kStep, kRows };

struct BenchRound {
  uint64_t number = 0;
  absl::Time start;
  absl::Time end;
  bool exact = false;
  bool verified = false;
  uint32_t checksum = 0;
  std::vector<std::pair<std::string, uint64_t>> counts;  // Each count adds a field to the JSON.
};

// A Bucket is one tensor, as a part of the benchmark's arrays.
struct Bucket {
  std::string name;
  uint64_t offset;
  uint64_t bytes;

  Buffer In(BenchArray& all) const { return all.Part(offset, bytes); }
};

struct BenchPlan {
  std::vector<Bucket> Buckets() const;
  // With `resumed`, Declare gives the tensors the values of a job that is under way.
  std::vector<Tensor> Tensors(BenchArray* resumed) const;
  // Passes the round to `report`. A wrong result is an error.
  absl::Status Report(const BenchRound& round) const;

  BenchOp op;
  kernels::ElementType type;
  uint64_t bytes;
  uint32_t buckets;
  gpu::Device* device;
  uint64_t keys;
  uint64_t rounds;  // Only the timed rounds count here.
  absl::Duration compute;
  bool lossy;
  bool barriers;
  uint64_t min_bytes = 0;  // Only a sweep of sizes sets the minimum.
  bool json = false;
  std::function<void(const BenchRound&)> report;
};

uint32_t ChecksumOf(std::span<const std::byte> bytes);

// The plan and the worker must outlive the workload.
using MadeWorkload = absl::StatusOr<std::unique_ptr<Workload>>;
MadeWorkload MakeLockstepBench(Worker& worker, const BenchPlan& plan);
MadeWorkload MakeRelaxedBench(Worker& worker, const BenchPlan& plan, const Relaxation& relaxation);
MadeWorkload MakeSweepBench(Worker& worker, const BenchPlan& plan);
MadeWorkload MakeRowsBench(Worker& worker, const BenchPlan& plan);

}  // namespace banyan::cli
