// `banyan scheduler`, `banyan relay` and `banyan server` each run until their end or a signal. The
// flags that all members share come from the environment.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "cli/monitor.h"
#include "net/io/listen_options.h"

namespace banyan::cli {

struct SchedulerFlags {
  std::string topology;
  net::ListenOptions network;
  double peer_timeout_seconds = 10;
  bool no_pacing = false;
  bool no_discovery = false;
  bool no_steering = false;
  std::string address_file;
  MonitorFlags monitor;
  bool quiet = false;
};

struct RelayFlags {
  std::string memory = "1GiB";
  std::string max_rate;
  std::string forwarding = "user";
  MonitorFlags monitor;
  bool quiet = false;
};

struct ServerFlags {
  std::string device = "cpu";
  bool standby = false;
  bool stay = false;
  MonitorFlags monitor;
  bool quiet = false;
};

absl::Status RunScheduler(const SchedulerFlags& flags);
absl::Status RunRelay(const RelayFlags& flags);
absl::Status RunServer(const ServerFlags& flags);

}  // namespace banyan::cli
