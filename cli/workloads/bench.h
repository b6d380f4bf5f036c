// `banyan worker bench` times rounds on fresh data, and checks every element.
#pragma once

#include <cstdint>
#include <stop_token>
#include <string>

#include "absl/status/status.h"

namespace banyan::cli {

struct BenchOptions {
  std::string op = "allreduce";
  std::string size = "16MiB";
  std::string min_size;
  std::string dtype = "float32";
  std::string device = "cpu";
  uint32_t buckets = 1;
  uint64_t keys = 1'000'000;
  uint32_t rounds = 10;
  double compute_seconds = 0;
  bool json = false;
};

// Joins the job that the environment describes. A round with a wrong result is an error.
absl::Status RunBench(const BenchOptions& options, std::stop_token stop);

}  // namespace banyan::cli
