// An Inventory has the machines that kubectl or the AWS command line lists, in JSON or YAML.
// Reading keeps their names and places, and skips the rest, which is a hundred times as much.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/topology/import/formats.h"

namespace banyan::planning {

struct Inventory {
  struct Machine {
    std::string name;
    std::map<std::string, std::string> labels;
  };
  struct Instance {
    std::string id;
    std::vector<std::string> network_nodes;  // The nodes run from the top down.
  };

  std::vector<Machine> machines;    // Kubernetes lists machines.
  std::vector<Instance> instances;  // EC2 lists instances.
  bool more_pages = false;
};

absl::StatusOr<Inventory> ParseInventory(const Source& source, bool json);

// `given` are the keys of the labels that name switches. With none, they are guessed.
absl::Status AddKubernetesNodes(const std::vector<Inventory::Machine>& machines,
                                std::vector<std::string> given, TopologyDraft& draft);
absl::Status AddEc2Instances(const Inventory& inventory, TopologyDraft& draft);

}  // namespace banyan::planning
