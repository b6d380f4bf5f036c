// ParseDot reads as much of Graphviz's language as cabling plans use: nodes and edges, with ports
// and with the attributes `function` and `speed`.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/topology/import/formats.h"

namespace banyan::planning {

struct DotGraph {
  struct End {
    std::string node;
    std::string port;

    auto operator<=>(const End&) const = default;
  };
  struct Edge {
    End a;
    End b;
    size_t line;
    std::string speed;
  };

  // Every node has its function, which is empty where it has none.
  std::map<std::string, std::string> functions;
  std::vector<Edge> edges;
};

absl::StatusOr<DotGraph> ParseDot(const Source& source);

}  // namespace banyan::planning
