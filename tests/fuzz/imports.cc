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
          "CA 2 1 0x11 4x HDR - SW 1 7 0xa0 ( 'n1 mlx5_0' - 'leaf' )\nSW 1 2 0xa0 4x SDR 'leaf'\n",
          "Switch: 0xa s:\n 1 1[ ] ==( 4X 5.0 Gbps Active/ LinkUp)==> 4 1[ ] \"n\" ( )\n",
          "topology:\n nodes: {s: &k {kind: a}, t: {<<: *k}, n: }\n links: [endpoints: [n:1, s:1]]",
          "Instances:\n- InstanceId: i\n  NetworkNodes: [a, b]\nNextToken: null\n",
          "n1 slots=8\nme@n[2-3]:4\n",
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
