// A Driver takes a built-in workload through its rounds and rewinds, and to its end at SIGTERM.
#pragma once

#include <banyan/worker.h>

#include <atomic>
#include <stop_token>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace banyan::cli {

// All that a Workload does in a round follows from Worker::round(), so it can start at any round.
class Workload {
 public:
  virtual ~Workload() = default;

  virtual absl::Status Declare() = 0;
  virtual uint64_t rounds() const = 0;
  // Makes the calls of one round, and ends it.
  virtual absl::Status RunRound() = 0;
  // Waits for the rounds that have been ended.
  virtual absl::Status Settle() { return absl::OkStatus(); }
};

// A Relaxation is what the environment says of a job's consistency.
struct Relaxation {
  static Relaxation OfJob();

  bool asked = false;    // A mode was asked for, even if it changes nothing, as --staleness 0.
  bool any = false;      // Results may be another round's.
  bool skips = false;    // Worker::round() may skip rounds.
  bool carries = false;  // A round may get a gradient that was meant for an earlier one.
  bool scaled = false;   // Steps are scaled by staleness.
  uint32_t staleness = 0;
};

// Checks the value of --compute, and converts it.
absl::StatusOr<absl::Duration> ReadCompute(double seconds);

class Driver {
 public:
  // Once `stop` is requested, the process exits with status 0: after its round and a checkpoint, or
  // without them where others hold those up. It keeps its rank open, as one that died would, so
  // that it or a new attempt can go on.
  explicit Driver(std::stop_token stop);

  // Runs the workload, and then closes the worker.
  absl::Status Run(Worker& worker, Workload& workload);

 private:
  absl::Status RunRounds(Worker& worker, Workload& workload);
  void Watch(const std::stop_token& done);

  const std::stop_token stop_;
  std::atomic<double> grace_seconds_ = 0;  // The grace counts from the signal.
  std::jthread watchdog_;
};

}  // namespace banyan::cli
