// Reaches the scheduler, whichever of the two started first.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "net/control/control_stream.h"
#include "net/wire/cluster_key.h"
#include "proto/control.pb.h"

namespace banyan::net {

inline constexpr uint16_t kDefaultSchedulerPort = 7400;

// In a SchedulerSession, both sides have proved that they hold the token.
struct SchedulerSession {
  std::unique_ptr<ControlStream> stream;
  proto::Welcome welcome;
  std::string scheduler_ip;
};

// Blocks, and keeps trying for `timeout` while the name does not resolve or nobody answers. A wrong
// token or version fails at once.
absl::StatusOr<SchedulerSession> ConnectToScheduler(const std::string& address,
                                                    const ClusterKey& key, absl::Duration timeout,
                                                    const std::stop_token& stop = {});

// Keeps trying until `stop`, whatever the answer, since a job can do without its scheduler.
absl::StatusOr<SchedulerSession> ReconnectToScheduler(const std::string& address,
                                                      const ClusterKey& key,
                                                      const std::stop_token& stop);

// Sends one request for an operator, on a session of its own, and returns the answer.
absl::StatusOr<proto::SchedulerMessage> AskScheduler(
    const std::string& address, const ClusterKey& key, absl::Duration timeout,
    proto::ClientMessage request, absl::Duration time_to_act = absl::ZeroDuration());

}  // namespace banyan::net
