// A SiteNetwork is the network that a site has named for other libraries. Banyan's data uses it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/io/address.h"

namespace banyan::net {

struct SiteNetwork {
  // A Variable is one of NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and DMLC_INTERFACE.
  struct Variable {
    std::string name;
    std::string value;
  };
  struct Match {
    std::string variable;
    std::vector<Interface> cards;  // This is empty where the variable names no card of this host.
  };

  static SiteNetwork FromEnvironment();

  // Chooses among `usable`, by the first variable that has something to say of them. `route_ip` is
  // the address that would be used otherwise.
  std::optional<Match> Choose(std::vector<Interface> usable, const std::string& route_ip) const;

  std::vector<Variable> variables;
  std::optional<bool> prefers_v4;  // NCCL_SOCKET_FAMILY sets this preference.
};

}  // namespace banyan::net
