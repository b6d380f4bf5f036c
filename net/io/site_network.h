// The network that a site has named for other libraries, which Banyan's data then takes too.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/io/address.h"

namespace banyan::net {

struct SiteNetwork {
  // One of NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and DMLC_INTERFACE.
  struct Variable {
    std::string name;
    std::string value;
  };
  struct Match {
    std::string variable;
    std::vector<Interface> cards;  // It is empty where the variable names none of this host's.
  };

  static SiteNetwork FromEnvironment();

  // Chooses among `usable`, by the first variable that has something to say of them. `route_ip` is
  // the address that would be used otherwise.
  std::optional<Match> Choose(std::vector<Interface> usable, const std::string& route_ip) const;

  std::vector<Variable> variables;
  std::optional<bool> prefers_v4;  // NCCL_SOCKET_FAMILY sets it.
};

}  // namespace banyan::net
