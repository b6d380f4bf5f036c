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
  // A Gid is an entry of the port's address table. On InfiniBand, `ip` is the GID itself.
  struct Gid {
    uint32_t index = 0;
    std::string ip;
    bool routable = false;  // On Ethernet, a routable entry is of RoCE v2 and not link-local.
  };

  std::string name() const;  // Returns a name such as "mlx5_0:1".

  std::string device;
  std::string pci_address;  // The address is empty for a card in software.
  std::string card;         // This names the hardware, which virtual functions share.
  uint32_t number = 1;
  bool infiniband = false;
  bool roce_v2 = false;
  bool active = false;
  Rate rate;
  uint16_t partition = 0;  // This is the index of its first key with full membership.
  std::vector<Gid> gids;
};

// Returns the ports in the order of the PCI bus, which like hosts share whatever their cards'
// names. It leaves out the GIDs that are empty or cannot be read, as other containers' are.
std::vector<RdmaPort> SurveyPorts(const std::filesystem::path& classes = "/sys/class");

struct ChosenPort {
  RdmaPort port;
  uint32_t gid = 0;
  // On InfiniBand the interface has no name, and its address is the GID, with a 64-bit subnet.
  Interface interface;
  // The port is this one of so many of its kind, whether those work or not. Like hosts have the
  // same slot on the same rail.
  uint32_t slot = 0;
  uint32_t slots = 1;
};

// Chooses the GID, IPv4 before IPv6. An error says why the port is of no use, and how to mend it.
absl::StatusOr<ChosenPort> ChooseGid(const RdmaPort& port, std::optional<uint32_t> wanted,
                                     const std::vector<Interface>& interfaces);

// Returns at least one port. Every device that the options name must work.
absl::StatusOr<std::vector<ChosenPort>> ChoosePorts(const std::vector<RdmaPort>& ports,
                                                    const RdmaOptions& options,
                                                    const std::vector<Interface>& interfaces);

// Returns a sentence, with the remedy, for each port that is faster than all of `chosen`.
std::vector<std::string> DescribeFasterPorts(const std::vector<RdmaPort>& ports,
                                             const std::vector<ChosenPort>& chosen,
                                             const RdmaOptions& options,
                                             const std::vector<Interface>& interfaces);

}  // namespace banyan::net
