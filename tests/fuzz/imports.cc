// Other tools' descriptions of a network. Whatever is imported must load.

#include "planning/topology/import/import.h"
#include "planning/topology/topology_file.h"
#include "tests/fuzz/target.h"

namespace banyan::fuzz {

std::vector<std::string> Seeds() {
  return {"SwitchName=t Switches=s[0-1]\nSwitchName=s0 Nodes=n[0-1]\nSwitchName=s1 Nodes=\"t\"\n",
          "- topology: t\n  block:\n    blocks: [{block: a, nodes: n1}, {block: b, nodes: n2}]\n",
          "Switch 8 \"S-1\" # \"MF0;s:X/L1/U1\"\n[1] \"H-2\"[1](2) # \"n mlx5_0\" lid 4 4xHDR\n",
          R"(graph g { a [function=leaf] a:swp1 -- "b":"eth1" [speed=1G] subgraph s { c -- a } })",
          R"({"items": [{"metadata": {"name": "n", "labels": {"rack": "1", "row": "1"}}}]})"};
}

bool Feed(std::string_view input) {
  const absl::StatusOr<planning::Imported> imported = planning::ImportTopology(input, "file", {});
  if (!imported.ok()) {
    Require(absl::IsInvalidArgument(imported.status()) &&
            imported.status().message().starts_with("file"));
    return false;
  }
  Require(planning::ParseTopology(imported->file, "imported").ok());
  return true;
}

}  // namespace banyan::fuzz
