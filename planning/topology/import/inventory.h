// The machines that kubectl or the AWS command line lists, in JSON or YAML. Reading keeps their
// names and places, and passes over the hundred times as much that stands beside them.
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
    std::vector<std::string> network_nodes;  // They run from the top down.
  };

  std::vector<Machine> machines;    // They are Kubernetes's.
  std::vector<Instance> instances;  // They are EC2's.
  bool more_pages = false;
};

absl::StatusOr<Inventory> ParseInventory(const Source& source, bool json);

// `given` are the keys of the labels that name switches. With none, they are guessed.
absl::Status AddKubernetesNodes(const std::vector<Inventory::Machine>& machines,
                                std::vector<std::string> given, TopologyDraft& draft);
absl::Status AddEc2Instances(const Inventory& inventory, TopologyDraft& draft);

}  // namespace banyan::planning
