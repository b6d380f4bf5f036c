// Makes and enters the nodes' network namespaces. The caller is in the hub, and has one thread.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "planning/topology/topology.h"

namespace banyan::lab {

// Makes a namespace for each node, with no interfaces yet, and prepares the hub's own.
absl::Status CreateNodes(const planning::Topology& topology);

// Runs `action` in the node's namespace, and comes back.
absl::Status InNode(planning::NodeId node, const std::function<absl::Status()>& action);

}  // namespace banyan::lab
