// A topology file.

#include "planning/topology/topology_file.h"
#include "tests/fuzz/target.h"

namespace banyan::fuzz {

std::vector<std::string> Seeds() {
  return {R"(switches: ["spine[0-1]", "leaf[0-1]"]
hosts: [ps0, "gpu[00-03]"]
relays: ["spine[0-1]"]
links:
  - {between: ["leaf[0-1]", "spine[0-1]"], rate: 400Gbps}
  - {between: ["gpu[00-01],ps0", leaf0], rate: 100 Gbit/s}
  - {between: ["gpu[02,03]", leaf1], rate: 2.5G, state: down}
)",
          "hosts: &all [a, b]\nswitches: [s]\nlinks:\n- between:\n  - a,b\n  - s\n  rate: 1G\n"};
}

bool Feed(std::string_view input) {
  const absl::StatusOr<planning::Topology> topology = planning::ParseTopology(input, "file");
  if (!topology.ok()) {
    Require(absl::IsInvalidArgument(topology.status()) &&
            topology.status().message().starts_with("file"));
    return false;
  }
  for (const std::string& host : topology->HostNames()) Require(topology->Resolve(host).ok());
  return true;
}

}  // namespace banyan::fuzz
