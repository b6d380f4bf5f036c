// ListenOptions says where a daemon listens, and where it tells others to find it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "net/io/address.h"
#include "net/io/site_network.h"

namespace banyan::net {

inline constexpr size_t kMaxTcpCards = 16;

// The fields hold the flags of the same names. Each may be empty.
struct ListenOptions {
  std::string listen;
  std::string advertise;
  std::string interface;
  bool insecure = false;
  SiteNetwork site;  // The site's network counts where the flags name no address.
};

// A SchedulerRoute is what a member learns from reaching the scheduler.
struct SchedulerRoute {
  std::string source_ip;
  bool scheduler_is_loopback_only = true;
  bool has_rails = false;  // This is as in proto::Welcome.
};

struct ListenChoice {
  HostPort bind;       // The host is an ip.
  HostPort advertise;  // A port of 0 stands for the one that gets bound.
  // These fields are as in proto::DataAddress.
  bool host_only = false;
  std::string outside_host;
  // TCP may take any of these cards. The advertised address is among them, unless there are none.
  std::vector<Interface> cards;
  bool cards_offered = false;
  // The next three strings are for the log, and may be empty: which variable has chosen the
  // network, why one that is set has not, and what would be faster.
  std::string chosen_by;
  std::string ignored;
  std::string faster;
};

// Without a `route`, checks the options and returns a choice only where they decide it alone.
// Refuses to listen beyond loopback unless `has_token`, or told to be insecure.
absl::StatusOr<std::optional<ListenChoice>> ChooseListen(
    const ListenOptions& options, bool has_token, const std::vector<Interface>& interfaces,
    const std::optional<SchedulerRoute>& route);

}  // namespace banyan::net
