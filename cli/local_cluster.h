// A LocalCluster runs a scheduler, relays and a job as child processes, on loopback or in a lab.
// All end with the cluster. Only the main thread uses it, and makes it before any other starts.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/run.h"
#include "cli/supervisor.h"
#include "lab/network/lab.h"
#include "proto/control.pb.h"

namespace banyan::cli {

struct LocalJob {
  // Checks the flags, and puts workers on the first `hosts` and shards on the last.
  static absl::StatusOr<LocalJob> Place(const RunFlags& flags, std::vector<std::string> command,
                                        const std::vector<std::string>& hosts, size_t relays);

  std::vector<std::string> command;
  std::vector<std::string> worker_hosts;  // The list has each rank's host.
  std::vector<std::string> shard_hosts;   // The list has each shard's host.
  bool summary = false;
  bool checkpoints = false;
  size_t spare_workers = 0;  // The job can do without this many workers.
};

// Returns `count` hosts from `first` on, starting over where they run out.
std::vector<std::string> Deal(const std::vector<std::string>& hosts, size_t count,
                              size_t first = 0);

class LocalCluster {
 public:
  // `topology_file` may be empty. With a lab, processes run in their nodes and jobs are paced.
  explicit LocalCluster(const std::string& topology_file, const lab::Lab* lab = nullptr);

  // Starts the scheduler and the relays, and returns when those have registered.
  absl::Status Start(const std::vector<std::string>& relays);

  // Returns the variables that a process needs to join. One with an empty value must not be set.
  const Supervisor::Environment& variables() const { return variables_; }

  // Returns when the job has ended, or a process that it needs has failed.
  absl::Status Run(const LocalJob& job);

  // Runs one command beside the scheduler. The command may stop daemons, so only its end counts.
  absl::Status RunBeside(const std::vector<std::string>& command, bool with_terminal);

 private:
  absl::Status StartIn(const std::string& node, std::string name,
                       const std::vector<std::string>& command,
                       Supervisor::Environment environment);
  absl::Status StartScheduler();
  absl::Status StartWorkers(const LocalJob& job);

  // Makes the shards write their last checkpoint, while all else still runs.
  absl::Status StopShards(size_t first_shard);
  // Returns the first child that failed, once the job cannot go on, or else null.
  const Supervisor::Child* Failure() const;
  // Returns whether all children from this index on have ended.
  bool Ended(size_t first) const;
  // Returns an error if a child fails, a signal comes or the time runs out first.
  absl::Status Await(const std::function<bool()>& condition, absl::Duration timeout,
                     absl::Duration period = absl::Seconds(60));
  absl::StatusOr<proto::Status> GetStatus();

  const lab::Lab* const lab_;
  Supervisor supervisor_;
  Supervisor::Environment variables_;
  // The children are the scheduler, the relays, the shards and the workers, in that order.
  size_t first_worker_ = 0;
  size_t spare_workers_ = 0;
};

}  // namespace banyan::cli
