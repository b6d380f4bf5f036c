// This host's RDMA ports as sysfs lists them, and the choice among them. It needs no RDMA library,
// so a host that lacks one can still be told that it has a card.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/units.h"
#include "net/io/address.h"
#include "net/rdma/rdma_options.h"

namespace banyan::net {

struct RdmaPort {
  // An entry of the port's address table, and the ip that stands for it. The connection manager
  // knows a port by ip alone.
  struct Gid {
    uint32_t index = 0;
    std::string ip;
    bool routable = false;  // On Ethernet, a routable entry is of RoCE v2 and not link-local.
  };

  std::string name() const;  // "mlx5_0:1"

  std::string device;
  uint32_t number = 1;
  bool infiniband = false;
  bool roce_v2 = false;
  bool active = false;
  Rate rate;
  std::vector<Gid> gids;
};

// Leaves out the entries that are empty or cannot be read, as other containers' are.
std::vector<RdmaPort> SurveyPorts(const std::vector<Interface>& interfaces,
                                  const std::filesystem::path& classes = "/sys/class");

struct ChosenPort {
  RdmaPort port;
  uint32_t gid = 0;
  Interface interface;
};

// The GID to use: IPv4 before IPv6. An error says why the port is of no use, and how to mend it.
absl::StatusOr<ChosenPort> ChooseGid(const RdmaPort& port, std::optional<uint32_t> wanted,
                                     const std::vector<Interface>& interfaces);

// Returns at least one port. Every device that the options name must work.
absl::StatusOr<std::vector<ChosenPort>> ChoosePorts(const std::vector<RdmaPort>& ports,
                                                    const RdmaOptions& options,
                                                    const std::vector<Interface>& interfaces);

}  // namespace banyan::net
