// A scheduler and its servers on threads of the test's own process. Data goes over real sockets.
//
// gRPC comes prebuilt, so ThreadSanitizer cannot see its locks. A program that links this gets a
// ControlStream in its place that hands messages to the scheduler's loop. There is one at a time.
#pragma once

#include <memory>
#include <thread>

#include "banyan/worker.h"

namespace banyan::testing {

class InnerCluster {
 public:
  // Each server has so many engines.
  explicit InnerCluster(uint32_t engines = 1, bool standby = false);
  ~InnerCluster();

  static Options OptionsFor(int rank, int workers);
  // Without a standby, the job then ends with an error.
  void StopShard() { shard_ = {}; }

  class Hub;

 private:
  const std::unique_ptr<Hub> hub_;
  std::jthread shard_;
  std::jthread standby_;
};

}  // namespace banyan::testing
