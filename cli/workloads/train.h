// `banyan worker train` trains a perceptron data-parallel, with the optimizer on the shards.
#pragma once

#include <cstdint>
#include <stop_token>
#include <string>

#include "absl/status/status.h"

namespace banyan::cli {

struct TrainOptions {
  std::string data;
  uint32_t epochs = 10;
  // The batch is over all workers, so that their number changes the result only by rounding.
  uint32_t batch = 256;
  double learning_rate = 0.1;
  uint32_t local_steps = 0;
  double compute_seconds = 0;
  uint64_t seed = 0;
  bool json = false;
};

// Joins the job that the environment describes.
absl::Status RunTrain(const TrainOptions& options, std::stop_token stop);

}  // namespace banyan::cli
