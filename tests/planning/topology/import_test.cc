#include "planning/topology/import/import.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <random>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "planning/topology/topology_file.h"
#include "tests/planning/topology/saved.h"

namespace banyan::planning {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

// "a b 100" for each link: the lower name, the higher, and Gbit/s.
using Links = std::set<std::string>;

struct Result {
  Links links;
  std::string file;
  std::string notes;
};

// It also checks that the way in which the source was saved makes no difference.
Result Import(const std::string& text, const ImportOptions& options = {}) {
  const absl::StatusOr<Imported> imported = ImportTopology(text, "source", options);
  REQUIRE(imported.status() == absl::OkStatus());
  for (const std::string& saved : testing::WaysToSave(text))
    CHECK(ImportTopology(saved, "source", options).value().file == imported->file);
  Result result{.file = imported->file, .notes = absl::StrJoin(imported->notes, "\n")};
  const Topology topology = ParseTopology(result.file, "imported").value();
  for (const Link& link : topology.links()) {
    const auto [a, b] = std::minmax(topology.name(link.a), topology.name(link.b));
    result.links.insert(absl::StrCat(a, " ", b, " ", link.rate / Rate::Gbps(1)));
  }
  return result;
}

TEST_CASE("Slurm's topology.conf, with no root and a node under two leaves") {
  const Result result = Import(
      "# Switches=nothing\n"
      "switchname=agg\tSWITCHES=l[0-1] LinkSpeed=900  # Those come later.\n"
      "SwitchName = l0 Nodes=\"n[08-09],\\\n   n7\"\n"
      "SwitchName=l1 nodes=n[09,\\\n 09],\n\n"
      "SwitchName=far Nodes=no,null\n",
      {.rate = Rate::Gbps(25), .uplink_rate = Rate::Gbps(50)});
  CHECK(result.links == Links{"agg l0 50", "agg l1 50", "agg root 50", "far root 50", "l0 n08 25",
                              "l0 n09 25", "l0 n7 25", "l1 n09 25", "far no 25", "far null 25"});
  CHECK_THAT(result.notes, ContainsSubstring("added the switch 'root'") &&
                               ContainsSubstring("two switches: 1 node, 'n09'") &&
                               ContainsSubstring("LinkSpeed"));
}

TEST_CASE("Slurm's three forms of one tree give one file") {
  const Result conf = Import(
      "SwitchName=top Switches=s[0-1]\nSwitchName=s0 Nodes=n[0-1]\nSwitchName=s1 Nodes=n[2-3]\n");
  CHECK(conf.file == R"(switches: ["s[0-1],top"]
hosts: ["n[0-3]"]
relays: []
links:
  - {between: ["n[0-1]", "s0"], rate: 100Gbps}
  - {between: ["n[2-3]", "s1"], rate: 100Gbps}
  - {between: ["s[0-1]", "top"], rate: 100Gbps}
)");
  CHECK_THAT(conf.notes, ContainsSubstring("assumed 100 Gbit/s") && !ContainsSubstring("root"));
  CHECK(Import("SwitchName=top Level=1 LinkSpeed=1 Nodes=n[0-3] Switches=s[0-1]\n"
               "SwitchName=s0 Level=0 LinkSpeed=1 Nodes=n[0-1] Switches=(null)\n"
               "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[2-3]\n")
            .file == conf.file);
  const Result yaml = Import(R"(---
- topology: nvlink
  cluster_default: true
  block:
    blocks: [{block: b, nodes: "n[0-3]"}]
- topology: network
  tree:
    switches:
      - switch: top
        children: s[0-1]
      - {switch: s0, nodes: "n[0-1]"}
      - {Switch: s1, nodes: [n2, n3]}
- topology: none
  flat: true
)");
  CHECK(yaml.file == conf.file);
  CHECK_THAT(yaml.notes, ContainsSubstring("other topologies: 2 names, 'none,nvlink'"));
}

TEST_CASE("Slurm's blocks become leaves, also where one has a node's name") {
  const Result result = Import("BlockName=a Nodes=a,b\nBlockName=r2 Nodes=c\nBlockSizes=2,4\n");
  CHECK(result.links == Links{"a a_1 100", "a_1 b 100", "c r2 100", "a_1 root 100", "r2 root 100"});
  CHECK_THAT(result.notes, ContainsSubstring("renamed"));
}

TEST_CASE("ibnetdiscover lists each cable twice, and not every adapter is a host of its own") {
  const Result result = Import(R"(#
# Topology file: generated on Tue Mar  3 10:00:00 2026
ibwarn: [7] mad_rpc: _do_madrpc failed
vendid=0x2c9
switchguid=0xa(a)
Switch	41 "S-0a"		# "MF0;leaf one:MQM8700/U1" enhanced port 0 lid 1 lmc 0
[1]	"H-01"[1](1) 		# "gpu1 mlx5_0" lid 4 4xHDR
[2]	"H-02"[1](2) 		# "gpu1 mlx5_1" lid 5 2xHDR
[3]	"H-03"[1](3) 		# "MT4123 ConnectX6 Mellanox Technologies" lid 6 4xQDR
[4]	"H-04"[1](4) 		# "MT4123 ConnectX6 Mellanox Technologies" lid 7 4xFDR10
[10]	"S-0b"[1]		# "Quantum Mellanox Technologies" lid 2 4xEDR
[11][ext 2]	"S-0b"[2]		# "Quantum Mellanox Technologies" lid 2 4xEDR s=1 w=2 v=4
[41]	"H-05"[1](5) 		# "Mellanox Technologies Aggregation Node" lid 3 4xHDR

Switch	41 "S-0b"		# "Quantum Mellanox Technologies" base port 0 lid 2 lmc 0
[1]	"S-0a"[10]		# "MF0;leaf one:MQM8700/U1" lid 1 4xEDR
[2]	"S-0a"[11][ext 2]		# "MF0;leaf one:MQM8700/U1" lid 1 4xEDR
[3]	"H-06"[1](6) 		# "gpu2 HCA-1" lid 8 4x???

Ca	1 "H-01"		# "gpu1 mlx5_0"
[1](1) 	"S-0a"[1]		# lid 4 lmc 0 "MF0;leaf one:MQM8700/U1" lid 1 4xHDR
)",
                               {.rate = Rate::Gbps(7)});
  CHECK(result.links == Links{"gpu1 leaf_one 300", "H-03 leaf_one 32", "H-04 leaf_one 40",
                              "S-0b leaf_one 200", "S-0b gpu2 7"});
  CHECK_THAT(result.notes, ContainsSubstring("aggregation nodes: 1 device") &&
                               ContainsSubstring("GUIDs") && ContainsSubstring("from line 3") &&
                               ContainsSubstring("cut short"));
}

TEST_CASE("InfiniBand's tools give one file for one subnet") {
  // The adapter of n2 has two ports, and that of n3 is not Active.
  const Result ports = Import(R"(
SW     1  1 0x00000000000000a0 4x HDR - CA     4  1 0x0000000000000011 ( 'MF0;leaf:MQM8700/U1' - 'n1 mlx5_0' )
SW     1  2 0x00000000000000a0 4x SDR                                    'MF0;leaf:MQM8700/U1'
SW     1  9 0x00000000000000a0 2x NDR - SW     2  9 0x00000000000000b0 ( 'MF0;leaf:MQM8700/U1' - 'Quantum - it's new' )
SW     2  9 0x00000000000000b0 2x NDR - SW     1  9 0x00000000000000a0 ( 'Quantum - it's new' - 'MF0;leaf:MQM8700/U1' )
CA     4  1 0x0000000000000011 4x HDR - SW     1  1 0x00000000000000a0 ( 'n1 mlx5_0' - 'MF0;leaf:MQM8700/U1' )
CA     5  1 0x0000000000000021 4x FDR10 - SW     2  1 0x00000000000000b0 ( 'n2 mlx4_0' - 'Quantum - it's new' )
CA     6  2 0x0000000000000022 4x QDR - SW     2  2 0x00000000000000b0 ( 'n2 mlx4_0' - 'Quantum - it's new' )
)");
  CHECK(ports.links ==
        Links{"leaf n1 200", "S-00000000000000b0 leaf 200", "S-00000000000000b0 n2 72"});
  CHECK_THAT(ports.notes, !ContainsSubstring("left out") && !ContainsSubstring("cut short"));
  const std::string switches = R"(Switch: 0x00000000000000a0 MF0;leaf:MQM8700/U1:
           1    1[  ] ==( 4X        53.125 Gbps Active/  LinkUp)==>       4    1[  ] "n1 mlx5_0" ( )
           1    2[  ] ==(                Down/ Polling)==>             [  ] "" ( )
           1    3[  ] ==( 4X        53.125 Gbps Initialize/  LinkUp)==>       0    1[  ] "n3 mlx5_0" ( )
           1    9[12] ==( 2X        106.25 Gbps Active/  LinkUp)==>       2    9[  ] "Quantum - it's new" ( Could be 4X )
Switch: 0x00000000000000b0 Quantum - it's new:
           2    1[  ] ==( 4X  10.0 Gbps (FDR10) Active/  LinkUp)==>       5    1[  ] "n2 mlx4_0" ( )
           2    2[  ] ==( 4X          10.0 Gbps Active/  LinkUp)==>       6    2[  ] "n2 mlx4_0" ( )
           2    9[  ] ==( 2X        106.25 Gbps Active/  LinkUp)==>       1    9[12] "MF0;leaf:MQM8700/U1" ( )
)";
  const Result whole = Import(R"(CA: n1 mlx5_0:
      0x0000000000000011      4    1[  ] ==( 4X        53.125 Gbps Active/  LinkUp)==>       1    1[  ] "MF0;leaf:MQM8700/U1" ( )
CA: n2 mlx4_0:
      0x0000000000000021      5    1[  ] ==( 4X  10.0 Gbps (FDR10) Active/  LinkUp)==>       2    1[  ] "Quantum - it's new" ( )
      0x0000000000000022      6    2[  ] ==( 4X          10.0 Gbps Active/  LinkUp)==>       2    2[  ] "Quantum - it's new" ( )
)" + switches);
  CHECK(whole.file == ports.file);
  CHECK_THAT(whole.notes, ContainsSubstring("1 port with a cable but not Active, from line 9") &&
                              !ContainsSubstring("cut short"));
  CHECK(Import(switches).file == ports.file);
  CHECK(Import(R"(
0x0000000000000011 "           n1 mlx5_0"      4    1[  ] ==( 4X  53.125 Gbps Active/  LinkUp)==>  0x00000000000000a0      1    1[  ] "MF0;leaf:MQM8700/U1" ( )
0x00000000000000b0 "  Quantum - it's new"      2    1[  ] ==( 4X  10.0 Gbps (FDR10) Active/  LinkUp)==>  0x0000000000000021      5    1[  ] "n2 mlx4_0" ( )
0x00000000000000b0 "  Quantum - it's new"      2    2[  ] ==( 4X  10.0 Gbps Active/  LinkUp)==>  0x0000000000000022      6    2[  ] "n2 mlx4_0" ( )
0x00000000000000b0 "  Quantum - it's new"      2    9[  ] ==( 2X  106.25 Gbps Active/  LinkUp)==>  0x00000000000000a0      1    9[12] "MF0;leaf:MQM8700/U1" ( )
)")
            .file == ports.file);
}

TEST_CASE("containerlab's nodes are told apart by kind, name and image") {
  const Result result = Import(R"(name: lab
mgmt: {network: m}
topology:
  defaults: {kind: linux}
  groups:
    fabric: {kind: nokia_srlinux}
  nodes:
    a: {group: fabric}
    b: &bridge {kind: bridge}
    c: {<<: *bridge}
    r1: {image: "frrouting/frr:v8"}
    leaf9:
    n1: {image: alpine}
    n2:
  links:
    - endpoints: ["n1:eth1", "a:e1-1"]
    - endpoints: [n1:eth2, a:e1-2]
    - type: veth
      endpoints: [{node: n2, interface: eth1}, {node: leaf9, interface: eth1}]
    - endpoints: ["a:e1-3", "b:p1"]
    - endpoints: ["b:p2", "c:p1"]
    - endpoints: ["c:p2", "r1:eth1"]
    - endpoints: ["r1:eth2", "leaf9:eth2"]
    - endpoints: ["n1:eth3", "host:n1"]
    - {type: mgmt-net, endpoint: {node: n2, interface: eth2}, host-interface: x}
)");
  CHECK(result.links ==
        Links{"a n1 200", "leaf9 n2 100", "a b 100", "b c 100", "c r1 100", "leaf9 r1 100"});
  CHECK_THAT(result.file, ContainsSubstring("hosts: [\"n[1-2]\"]"));
  CHECK_THAT(result.notes, ContainsSubstring("left out 2 links"));
}

TEST_CASE("Hostfiles and hostlists put their hosts under one switch") {
  for (const char* text :
       {"n[1-3]", "n1,n2, n3,\n", "# Ours.\n\nn1\nn1\nn2\nn3  # New.\n",
        "n1:8\nn2:8 ifhn=n2-ib\nn3 8", "n1 slots=8\nme@n2\tslots = 8 max-slots=16\nn3 slots=1"}) {
    CAPTURE(text);
    CHECK(Import(text).links == Links{"n1 switch 100", "n2 switch 100", "n3 switch 100"});
  }
}

TEST_CASE("EC2's network nodes run from the top down, in JSON or YAML") {
  const Result json = Import(R"({"Instances": [
    {"InstanceId": "i-1", "NetworkNodes": ["nn-t", "nn-m", "nn-a"], "ZoneId": "usw2-az2"},
    {"NetworkNodes": ["nn-t", "nn-m", "nn-a"], "InstanceId": "i-2"},
    {"InstanceId": "i-3", "NetworkNodes": ["nn-t", "nn-b"]}], "NextToken": "more"})");
  CHECK(json.links == Links{"i-1 nn-a 100", "i-2 nn-a 100", "i-3 nn-b 100", "nn-a nn-m 100",
                            "nn-m nn-t 100", "nn-b nn-t 100"});
  CHECK_THAT(json.notes, ContainsSubstring("BANYAN_NODE") && ContainsSubstring("NextToken"));
  const Result yaml = Import(R"(Instances:
- InstanceId: i-1
  NetworkNodes: [nn-t, nn-m, nn-a]
- GroupName: null
  InstanceId: i-2
  NetworkNodes: [nn-t, nn-m, nn-a]
- InstanceId: i-3
  NetworkNodes:
  - nn-t
  - nn-b
NextToken: null
)");
  CHECK(yaml.file == json.file);
  CHECK_THAT(yaml.notes, !ContainsSubstring("NextToken"));
}

TEST_CASE("Kubernetes nodes in YAML") {
  CHECK(Import(R"(apiVersion: v1
items:
- kind: Node
  metadata:
    annotations: {name: other, note: "a -- b"}
    labels:
      empty: ""
      a.org/rack: "1"
    name: n1
    ownerReferences:
    - name: other
  spec: {}
- metadata: {deletionTimestamp: null, labels: {a.org/rack: "1"}, name: n2}
kind: List
)")
            .links == Links{"1 n1 100", "1 n2 100"});
}

TEST_CASE("A topology.dot has more than the data network") {
  const Result result = Import(R"(/* A plan. */ graph "dc 1" {
 hostidtype="hostname"
 "leaf01" [function="leaf" os="cumulus"]; "leaf02" [function="leaf"]
 "web" [function="host"]
 "oob-sw" [function="oob-switch"] "ghost" [function="fake"] "lonely" [function="host"]
 "leaf01":"swp51" -- "core-a":"swp1"  // No function: its ports tell.
 "leaf01":"swp52" -- "core-a":"swp2" [left_mac="00:00:00:00:00:01"]
 "core-a":"swp2" -- "leaf01":"swp52"
 leaf02:swp51 -- core-a:swp3 [speed="400G"]
 "leaf01":"swp49" -- "leaf02":"swp49"
 "web":"eth1" -- "leaf01":"swp1"
 "web":"eth2" -- "leaf02":"swp1"
 "db:eth1" -- "leaf02:swp2"
 # "db":"eth2" -- "leaf01":"swp2"
 "leaf01":"swp45" -- "leaf01":"swp46"
 "leaf02":"swp9" -- "ghost":"swp1"
 "web":"eth0" -- "oob-sw":"swp1"
 "leaf01":"eth0" -- "leaf02":"swp48"
})");
  CHECK(result.links == Links{"core-a leaf01 200", "core-a leaf02 400", "leaf01 leaf02 100",
                              "leaf01 web 100", "leaf02 web 100", "db leaf02 100"});
  CHECK_THAT(result.file, StartsWith("switches: [\"core-a,leaf[01-02]\"]\nhosts: [\"db,web\"]"));
  for (const char* word : {"'oob-sw'", "'ghost'", "'lonely'", "to itself", "eth0"})
    CHECK_THAT(result.notes, ContainsSubstring(word));
}

std::string Machine(std::string_view name, std::string_view labels) {
  return absl::StrFormat(
      R"({"metadata": {"labels": {"kubernetes.io/hostname": "%s"%s}, "name": "%s",
           "ownerReferences": [{"name": "other"}]}, "status": {"images": [{"sizeBytes": 1}]}})",
      name, labels, name);
}

TEST_CASE("Kubernetes labels are guessed or named, and a value may repeat in another place") {
  const std::string text = absl::StrCat(
      "{\"items\": [\n",
      Machine("n1.a.org", R"(, "a.org/rack": "1", "a.org/row": "x", "cage": "c")"), ",",
      Machine("n2.a.org", R"(, "a.org/rack": "1", "a.org/row": "y", "cage": "c")"), ",",
      Machine("n3.a.org", R"(, "a.org/rack": "7", "a.org/row": "y", "nvidia.com/core": "2")"), ",",
      Machine("master", R"(, "node-role.kubernetes.io/control-plane": "")"),
      "], \"kind\": \"List\"}");
  const Result guessed = Import(text);
  CHECK(guessed.links == Links{"n1.a.org x-1 100", "n2.a.org y-1 100", "7 n3.a.org 100",
                               "x x-1 100", "y y-1 100", "7 y 100", "root x 100", "root y 100"});
  CHECK_THAT(guessed.file, ContainsSubstring("\"n[1-3].a.org\""));
  CHECK_THAT(guessed.notes,
             ContainsSubstring("--labels a.org/rack,a.org/row") && ContainsSubstring("'master'"));
  CHECK(Import(text, {.labels = {"cage"}}).links ==
        Links{"c n1.a.org 100", "c n2.a.org 100", "c n3.a.org 100"});
  CHECK_THAT(std::string(ImportTopology(text, "source", {.labels = {"rack"}}).status().message()),
             ContainsSubstring("no node has the label 'rack'") && ContainsSubstring("a.org/rack"));
}

TEST_CASE("Labels that only sound like switches are passed over") {
  const auto links = [](std::string_view first, std::string_view second) {
    return Import(
               absl::StrCat("{\"items\": [", Machine("a", first), ",", Machine("b", second), "]}"))
        .links;
  };
  CHECK(links(R"(, "tier": "gpu", "x.io/perf_core": "true")", R"(, "tier": "system")") ==
        Links{"a unlabelled 100", "b unlabelled 100"});
  constexpr std::string_view kLayers =
      R"(, "aws/node-layer-1": "top", "aws/node-layer-2": "mid", "aws/node-layer-3": "low")";
  CHECK(links(kLayers, kLayers) == Links{"a low 100", "b low 100", "low mid 100", "mid top 100"});
  CHECK(links(R"(, "rack": "r", "topology.kubernetes.io/zone": "x")",
              R"(, "rack": "r", "topology.kubernetes.io/zone": "y")")
            .contains("b y-r 100"));
}

TEST_CASE("Names in a topology.dot count as whole words, and edges may have a default speed") {
  CHECK(Import("graph { edge [speed=\"400G\"] noobaa:eth1 -- leaf01:eth1\n"
               "gpu:eth0 -- nx:\"Eth1/1\" [speed=\"25G\"] nx:\"Eth1/2\" -- leaf01:eth2 }")
            .links == Links{"leaf01 noobaa 400", "gpu nx 25", "leaf01 nx 400"});
}

TEST_CASE("Adapters are one host by any spelling of its name, but not by a name that all share") {
  std::string text = "Switch 8 \"S-1\" # \"s\"\n";
  int port = 0;
  for (const char* name : {"g2 mlx5_0", "G2 mlx5_1", "g2.a.org mlx5_2", "ubuntu mlx5_0",
                           "ubuntu mlx5_0", "dgx-nvidia", "dgx-nvidia"}) {
    ++port;
    absl::StrAppendFormat(&text, "[%d] \"H-%d\"[1] # \"%s\" 4xEDR\n", port, port, name);
  }
  CHECK(Import(text).links == Links{"g2 s 300", "H-4 s 100", "H-5 s 100", "dgx-nvidia s 200"});
}

TEST_CASE("Rails that each reach every host get no root") {
  CHECK(Import("SwitchName=r0 Nodes=a,b\nSwitchName=r1 Nodes=a,b\n").links ==
        Links{"a r0 100", "a r1 100", "b r0 100", "b r1 100"});
}

TEST_CASE("A source that cannot be read is refused with its line and cause") {
  for (const auto& [text, start] : std::vector<std::pair<std::string, std::string>>{
           {"", "source:1: this is none of"},
           {"hosts: [a]", "source:1: this is a topology file already"},
           {"all:\n  hosts:\n    n1:", "source:1: this is none of"},
           {"Dear reader, hello", "source:1: this is none of"},
           {"n1\nn2 n3", "source:2: the file starts as a list of hosts, but 'n2 n3'"},
           {"n[0-999999999]", "source:1: the hostlist"},
           {"CA 2 1 0x11 4x HDR - SW 1", "source:1: expected a cable"},
           {"\n2 1[ ] ==( 4X 5.0 Gbps Active/ LinkUp)==> 1 1[ ] \"s\"",
            "source:2: expected a port"},
           {"CA: a:\n0x1 2 1[ ] ==( 4X 5.0 Gbps Active/ LinkUp)==> 2 1[ ] \"b\"\n"
            "CA: b:\n0x2 2 1[ ] ==( 4X 5.0 Gbps Active/ LinkUp)==> 2 1[ ] \"a\"",
            "source:2: two devices have the LID '2'"},
           {"topology: ring", "source:1: expected 'nodes' under 'topology'"},
           {"topology:\n nodes: {a: }\n links:\n - endpoints: [\"a:1\", \"b:1\"]",
            "source:4: the node 'b' is not defined"},
           {"topology:\n nodes: {a: }\n links:\n - endpoint_s: []", "source:4: expected a link"},
           {"{\"Instances\": [{\"InstanceId\": \"i-1\"}]}", "source: expected 'InstanceId' and"},
           {"items:\n- metadata: {name: ]}", "source:2: this is not valid YAML"},
           {"items: []\n---\nitems: []", "source:1: it has more than one YAML document"},
           {"\nSwitchName=s Node=a", "source:2: unknown key 'Node' (did you mean 'Nodes'?)"},
           {"SwichName=s Nodes=a",
            "source:1: unknown key 'SwichName' (did you mean 'SwitchName'?)"},
           {"SwitchName=s Nodes=a, b", "source:1: expected Key=Value at 'b'"},
           {"SwitchName=s Nodes=a\nSwitchName=s Nodes=b", "source:2: 's' is defined twice"},
           {"SwitchName=s Switches=t", "source:1: the switch 't' is not defined"},
           {"SwitchName=s Switches=s", "source:1: 's' is joined to itself"},
           {"SwitchName=s Nodes=n[0-999999999]", "source:1: the hostlist"},
           {"SwitchName=s Nodes=a\nInclude more.conf", "source:2: Include is not followed"},
           {"SwitchName=s", "source: it has no host"},
           {"- topology: t\n  tree:\n    switches:\n    - swich: s",
            "source:4: unknown key 'swich'"},
           {"- topology: t\n  flat: true", "source:1: no topology here"},
           {"Ca 1 \"H-1\"\n[1](1) \"S-", "source:2: expected a cable"},
           {"graph g {\n a -- \n}", "source:3: expected a node's name, and found '}'"},
           {"graph g {\n a -- b", "source:2: expected a node's name, and found the file's end"},
           {"graph g {\n a -- b [speed=10] }", "source:2: the rate '10' is ambiguous"},
           {"{\"items\": [\n{]", "source:2: this is not valid JSON"},
           {"{\"kind\": \"Node\"}", "source: expected 'items'"},
           {"graph g {\n a [funtion=fake] }", "source:2: unknown attribute 'funtion'"},
           {"SwitchName=s Nodes=ALL", "source:1: only Slurm knows ALL"},
       }) {
    const absl::Status status = ImportTopology(text, "source", {}).status();
    CHECK(absl::IsInvalidArgument(status));
    CHECK_THAT(std::string(status.message()), StartsWith(start));
  }
}

TEST_CASE("Any cabling comes out as it went in") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 40; ++trial) {
    std::string text = "graph g { h0:eth1 -- s0:swp0\n";
    std::map<std::pair<std::string, std::string>, int> cables = {{{"h0", "s0"}, 1}};
    for (int cable = 1; cable < 40; ++cable) {
      // The first few keep it in one piece.
      const std::string low = cable < 4 ? "s0" : absl::StrCat("h", random() % 12);
      const std::string high = absl::StrCat("s", cable < 4 ? cable : random() % 4);
      absl::StrAppendFormat(&text, "%s:%s%d -- %s:swp%d\n", low, cable < 4 ? "swp" : "eth", cable,
                            high, cable);
      ++cables[{low, high}];
    }
    Links expected;
    for (const auto& [ends, count] : cables)
      expected.insert(absl::StrCat(ends.first, " ", ends.second, " ", 100 * count));
    CHECK(Import(text + "}").links == expected);
  }
}

}  // namespace
}  // namespace banyan::planning
