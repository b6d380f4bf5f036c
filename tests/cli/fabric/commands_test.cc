#include "cli/fabric/commands.h"

#include "planning/topology/input_file.h"
#include "tests/cli/fabric/support.h"
#include "tests/planning/topology/saved.h"

namespace banyan::cli {
namespace {

std::string SmallFabric() {
  return Write("small.yaml", Output(RunTopologySpineLeaf, {.spine_rate = "50G"}));
}

std::string BadUsage(const PlanOptions& options) {
  std::ostringstream out;
  const absl::Status status = RunPlan(options, out);
  CHECK(absl::IsInvalidArgument(status));
  CHECK(out.str().empty());
  return std::string(status.message());
}

TEST_CASE("Requests are served in order, stay reserved, and are refused with the full link") {
  const std::string requests = Write("requests.json",
                                     "\xef\xbb\xbf"
                                     R"([
    {"source": "ps0", "receivers": ["gpu0"], "rate": "10Gbps"},
    {"source": "ps0", "receivers": "gpu[0-7]"},
    {"source": "ps0", "receivers": ["gpu1"], "rate": "1Mbps"}])");
  const Json grants = Json::parse(
      Output(RunPlan, {.topology = SmallFabric(), .requests = requests, .json = true}))["grants"];
  REQUIRE(grants.size() == 3);
  CHECK(grants[0]["granted_bps"] == 1e10);
  CHECK(grants[0]["trees"] ==
        Json::parse(R"([{"rate_bps": 1e10, "hops": [["ps0", "leaf0"], ["leaf0", "gpu0"]]}])"));
  CHECK(grants[1]["granted_bps"] == 9e10);
  CHECK(grants[2]["granted_bps"] == 0);
  CHECK(grants[2]["trees"].empty());
  CHECK_THAT(grants[2]["reason"], ContainsSubstring("the link ps0 -> leaf0 is full"));
}

TEST_CASE("Requests mean the same however they were saved") {
  const std::string topology = SmallFabric();
  for (const std::string& text : testing::WaysToSave(
           "[{\"Source\": \"ps0\",\n\"RECEIVERS\": \"gpu3\", \"Rate\": \"7G\"}]\n")) {
    const Json plan = Json::parse(
        Output(RunPlan, {.topology = topology, .requests = Write("r.json", text), .json = true}));
    CHECK(plan["grants"][0]["granted_bps"] == 7e9);
  }
}

TEST_CASE("The text has the trees, the bound, the bottleneck and the peers' times") {
  const std::string text = Output(RunPlan, {.topology = SmallFabric(),
                                            .source = "ps0",
                                            .to = "gpu[0-7]",
                                            .size = "1GiB",
                                            .upward = true});
  CHECK_THAT(text, ContainsSubstring("100 Gbit/s on 2 trees, 100.0% of the cut bound") &&
                       ContainsSubstring("Bottleneck   the link") &&
                       ContainsSubstring(
                           "90.61 ms for 1 GiB; unicast 718.7 ms (7.93x), ring 158.6 ms (1.75x)") &&
                       ContainsSubstring("spine1 -> leaf[1-3]"));
}

TEST_CASE("Bad requests and bad usage say what is wrong, and where") {
  const std::string topology = SmallFabric();
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"[\n{\"source\": }]", "r.json:2: this is not valid JSON"},
           {"{}", "expected a list"},
           {"[1e999]", "too large"},
           {"[[]]", "request 1: a request is an object"},
           {R"([{"source": "ps0", "recievers": ["gpu0"]}])",
            "unknown key 'recievers' (did you mean 'receivers'?)"},
           {"[{\"source\": \"ps0\",\n\"rat\": \"1G\"}]", "r.json:2: request 1: unknown key 'rat'"},
           {"[{\"source\": \"ps0\",\n\"SOURCE\": \"ps0\"\n}]",
            "r.json:2: a request has the key 'SOURCE' twice"},
           {"[{\"source\": \"ps0\", \"receivers\": \"gpu0\"},\n\n{}]", "r.json:3: request 2: "},
           {R"([{"source": "ps0", "source": "gpu1"}])", "'source' twice"},
           {R"([{"source": "ps0", "receivers": []}])", "no receivers"},
           {R"([{"source": "ps0", "receivers": [7]}])", "'receivers' must be"},
           {R"([{"source": "ps0", "receivers": ["gpu8"]}])", "'gpu8' is not in the topology"},
           {R"([{"source": "leaf0", "receivers": ["gpu0"]}])", "'leaf0' is a switch"},
           {R"([{"source": "ps0", "receivers": ["gpu0"], "rate": 100}])", "ambiguous"},
       }) {
    CHECK_THAT(BadUsage({.topology = topology, .requests = Write("r.json", text)}),
               ContainsSubstring(cause));
  }
  CHECK_THAT(BadUsage({.topology = topology, .source = "ps0"}), ContainsSubstring("--to"));
  CHECK_THAT(BadUsage({.topology = topology, .requests = "r", .rate = "1G"}),
             ContainsSubstring("cannot go with"));
  CHECK_THAT(BadUsage({.topology = topology, .source = "ps0", .to = "n[0-999999999]"}),
             ContainsSubstring("limit"));
}

TEST_CASE("Names stay text in JSON and in the picture") {
  const std::string topology = Write("odd.yaml", R"(
switches: ['<b>&']
hosts: [ps0, 'q"\']
relays: ['<b>&']
links: [{between: ['<b>&', 'ps0,q"\'], rate: 1G}])");
  const std::string svg = Write("plan.svg", "");
  const Json plan = Json::parse(Output(
      RunPlan, {.topology = topology, .source = "ps0", .to = R"(q"\)", .json = true, .svg = svg}));
  CHECK(plan["grants"][0]["trees"][0]["hops"][1] == Json{"<b>&", R"(q"\)"});
  CHECK_THAT(*planning::ReadInputFile(svg), ContainsSubstring(">&lt;b&gt;&amp;</text>") &&
                                                !ContainsSubstring("<b>") &&
                                                ContainsSubstring("Tree 1 of 1"));
  std::ostringstream out;
  CHECK(absl::IsUnavailable(
      RunPlan({.topology = topology, .source = "ps0", .to = R"(q"\)", .svg = svg + "/x"}, out)));
}

TEST_CASE("A check expands hostlists, and warns of hosts that are cut off") {
  const std::string file = Write("check.yaml", R"(
switches: "s[0-1]"
hosts: "h[0-2]"
links: [{between: [h0, s0], rate: 1G}, {between: [h1, s1], rate: 1G}])");
  const Json check = Json::parse(Output(RunTopologyCheck, {.file = file, .json = true}));
  CHECK(check["hosts"] == Json{"h0", "h1", "h2"});
  CHECK(check["switches"] == Json::array({"s0", "s1"}));
  CHECK(check["relays"] == Json::array());
  CHECK_THAT(
      Output(RunTopologyCheck, {.file = file}),
      ContainsSubstring("no link is up at h2") && ContainsSubstring("no route joins h0 to h1"));
}

}  // namespace
}  // namespace banyan::cli
