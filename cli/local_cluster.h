// A scheduler, relays and a job as child processes of this one, on loopback or in a lab. All of
// them end with the cluster. For the main thread alone, and made before any other starts.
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
  std::vector<std::string> worker_hosts;  // One for each rank.
  std::vector<std::string> shard_hosts;   // One for each shard.
  bool summary = false;
  bool checkpoints = false;
  size_t spare_workers = 0;  // How many it can do without.
};

// `count` hosts from `first` on, starting over where they run out.
std::vector<std::string> Deal(const std::vector<std::string>& hosts, size_t count,
                              size_t first = 0);

class LocalCluster {
 public:
  // `topology_file` may be empty. With a lab, processes run in their nodes and jobs are paced.
  explicit LocalCluster(const std::string& topology_file, const lab::Lab* lab = nullptr);

  // Starts the scheduler and the relays, and returns when those have registered.
  absl::Status Start(const std::vector<std::string>& relays);

  // What a process needs to join the cluster. An empty value means that it must not be set.
  const Supervisor::Environment& variables() const { return variables_; }

  // Returns when the job has ended, or a process that it needs has failed.
  absl::Status Run(const LocalJob& job);

  // Runs one command beside the scheduler. It is free to stop daemons, so only its own end counts.
  absl::Status RunBeside(const std::vector<std::string>& command, bool with_terminal);

 private:
  absl::Status StartIn(const std::string& node, std::string name,
                       const std::vector<std::string>& command,
                       Supervisor::Environment environment);
  absl::Status StartScheduler();
  absl::Status StartWorkers(const LocalJob& job);

  // Has the shards write their last checkpoint, while all else still runs.
  absl::Status StopShards(size_t first_shard);
  // The first that the job cannot do without.
  const Supervisor::Child* Failure() const;
  // Whether all children from this index on have ended.
  bool Ended(size_t first) const;
  // An error where a child fails, a signal comes or the time runs out first.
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
