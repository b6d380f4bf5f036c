#include "cli/run.h"

#include "base/status.h"
#include "cli/local_cluster.h"
#include "net/io/address.h"
#include "planning/topology/topology_file.h"

namespace banyan::cli {

absl::Status RunJob(const RunFlags& flags, const std::vector<std::string>& command) {
  std::vector<std::string> hosts = {net::HostName()};
  std::vector<std::string> relays;
  if (!flags.topology.empty()) {
    BANYAN_ASSIGN_OR_RETURN(const planning::Topology topology,
                            planning::LoadTopology(flags.topology));
    hosts = topology.HostNames();
    relays = topology.RelayNames();
  }
  BANYAN_ASSIGN_OR_RETURN(const LocalJob job,
                          LocalJob::Place(flags, command, hosts, relays.size()));
  LocalCluster cluster(flags.topology);
  BANYAN_RETURN_IF_ERROR(cluster.Start(relays));
  return cluster.Run(job);
}

}  // namespace banyan::cli
