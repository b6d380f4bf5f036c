#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/spine_leaf.h"
#include "planning/topology/topology_file.h"
#include "tests/planning/topology/saved.h"

namespace banyan::planning {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Names = std::vector<std::string>;

constexpr std::string_view kFile = R"(switches: [spine0, "leaf[0-1]"]
hosts: [ps0, "gpu[08-11]"]
relays: [leaf1, {nodes: spine0, throughput: 40Gbps}]
links:
  - {between: ["leaf[0-1]", spine0], rate: 400Gbps, bookable: 80%}
  - {between: ["gpu[08-09],ps0", leaf0], rate: 100Gbps}
  - {between: ["gpu[10-11]", leaf1], rate: 100Gbps}
)";

const Link& LinkBetween(const Topology& topology, const char* a, const char* b) {
  const LinkId link = topology.FindLink(*topology.Resolve(a), *topology.Resolve(b)).value_or(~0U);
  return topology.links().at(link);
}

std::string Refusal(const absl::Status& status) {
  CHECK(absl::IsInvalidArgument(status));
  return std::string(status.message());
}

TEST_CASE("Hostlists expand in order") {
  CHECK(*ExpandHostlist("gpu[08-10,3], ps0") == Names{"gpu08", "gpu09", "gpu10", "gpu3", "ps0"});
  CHECK(*ExpandHostlist("n[9-10]") == Names{"n9", "n10"});
  CHECK(*ExpandHostlist("r[0-1]n[1,2].x") == Names{"r0n1.x", "r0n2.x", "r1n1.x", "r1n2.x"});
  CHECK(ExpandHostlist("n[1-250000]")->size() == kMaxNodes);
}

TEST_CASE("Broken and huge hostlists are refused") {
  for (const char* text :
       {"", "a,", "a,,b", "n[", "n]", "n[]", "n[3-1]", "n[a-b]", "n[1-]", "n[-1]", "n[[1]]", "a b",
        "a\x1b", "a\xff", "n[0-99999999999999999999]"}) {
    CAPTURE(text);
    CHECK_THAT(Refusal(ExpandHostlist(text).status()), StartsWith("the hostlist"));
  }
  for (const char* text : {"n[0-999999999]", "n[0-250000]", "a[1-200000],b[1-200000]",
                           "a[1-4294967296]b[1-4294967296]"}) {
    CHECK_THAT(Refusal(ExpandHostlist(text).status()), ContainsSubstring("limit of 250000"));
  }
  CHECK_THAT(Refusal(ExpandHostlist(std::string(300, 'n')).status()), ContainsSubstring("253"));
}

TEST_CASE("A compressed hostlist expands to the same names") {
  CHECK(CompressHostlist({"gpu08", "gpu09", "gpu10", "gpu12", "ps0", "x"}) ==
        "gpu[08-10,12],ps0,x");
  CHECK(CompressHostlist({"n1-ib.dc2.org", "n2-ib.dc2.org", "n3.dc2.org"}) ==
        "n[1-2]-ib.dc2.org,n3.dc2.org");
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    Names names(1 + random() % 8);
    for (std::string& name : names) {
      name = random() % 8 == 0 ? "n" : absl::StrFormat("n%0*d", 1 + random() % 2, 8 + random() % 4);
      if (random() % 2 == 0) name += ".x1.y";
    }
    CHECK(*ExpandHostlist(CompressHostlist(names)) == names);
  }
}

TEST_CASE("A topology file gives nodes, relays and links, however it was saved") {
  Names texts = testing::WaysToSave(kFile);
  texts.push_back(absl::StrCat("---\n", kFile, "---\n"));
  texts.push_back(
      absl::StrReplaceAll(kFile, {{"hosts", "Hosts"}, {"rate", "RATE"}, {"nodes", "Nodes"}}));
  for (const std::string& text : texts) {
    const Topology topology = ParseTopology(text, "t.yaml").value();
    CHECK(topology.HostNames() == Names{"ps0", "gpu08", "gpu09", "gpu10", "gpu11"});
    CHECK(topology.RelayNames() == Names{"leaf1", "spine0"});
    CHECK(topology.nodes()[0].relay_cap == Rate::Gbps(40));
    CHECK(topology.links().size() == 7);
    CHECK(LinkBetween(topology, "spine0", "leaf1").bookable == Rate::Gbps(320));
  }
}

TEST_CASE("Names that YAML would take for numbers or truth values stay as they are written") {
  const char* text =
      "switches: on\nhosts: [007, 1e3, 0x10, 1.10, no, True, 'null']\n"
      "links: [{between: [[007, 1.10, no], on], rate: 1G}]";
  const Topology topology = ParseTopology(text, "t.yaml").value();
  CHECK(topology.HostNames() == Names{"007", "1e3", "0x10", "1.10", "no", "True", "null"});
  CHECK(topology.links().size() == 3);
}

TEST_CASE("UTF-16 keeps letters beyond ASCII, and names the line where it is damaged") {
  const std::u16string units = u"\ufeff#\nhosts: g\u00fc\U0001F333";
  const std::string bytes(reinterpret_cast<const char*>(units.data()), 2 * units.size());
  CHECK(ParseTopology(bytes, "t").value().HostNames() == Names{"g\u00fc\U0001F333"});
  for (const size_t cut : {1, 2}) {
    CHECK_THAT(Refusal(ParseTopology(bytes.substr(0, bytes.size() - cut), "t").status()),
               StartsWith("t:2: the file starts as UTF-16"));
  }
}

TEST_CASE("Parallel links add up, but for those that are down") {
  const Topology topology = ParseTopology(R"(
hosts: [a, b, c]
links:
  - {between: [a, "b,c"], rate: 1G, state: down}
  - {between: [a, b], rate: 10G}
  - {between: [b, a], rate: 20G, bookable: 0.5}
  - {between: [b, a], rate: 40G, state: drained}
)",
                                          "t.yaml")
                                .value();
  CHECK(LinkBetween(topology, "a", "b").rate == Rate::Gbps(30));
  CHECK(LinkBetween(topology, "a", "b").bookable == Rate::Gbps(20));
  CHECK(LinkBetween(topology, "a", "b").state == LinkState::kUp);
  CHECK(LinkBetween(topology, "a", "c").state == LinkState::kDown);
}

TEST_CASE("A broken file is refused with its line and cause") {
  struct Slip {
    const char* right;
    const char* wrong;
    int line;
    const char* cause;
  };
  for (const Slip& slip : std::vector<Slip>{
           {"relays:", "relay:", 3, "unknown key 'relay' (did you mean 'relays'?)"},
           {"bookable", "colour", 5, "unknown key 'colour'; a link has"},
           {"relays:", "HOSTS:", 3, "'hosts' appears twice"},
           {"[ps0,", "[null,", 2, "names only in quotes"},
           {"relays:", "hosts:", 3, "'hosts' appears twice"},
           {"[ps0,", "[leaf0,", 2, "'leaf0' is already declared as a switch"},
           {"\"gpu[08-11]\"", "gpu[08-11]", 2, "quote hostlists"},
           {"gpu[08-11]", "gpu[0-999999999]", 2, "limit of 250000"},
           {"[leaf1, {", "[leaf7, {", 3, "'leaf7' is in neither"},
           {"[leaf1, {", "[spine0, {", 3, "already a relay"},
           {"40Gbps", "", 3, "'throughput' has no value"},
           {"400Gbps", "400", 5, "ambiguous"},
           {"400Gbps", "50GB/s", 5, "ambiguous"},
           {"rate: 400Gbps, ", "", 5, "expected a 'rate'"},
           {"80%", "80", 5, "at most 1"},
           {"80%", "nan", 5, "at most 1"},
           {"bookable: 80%", "state: off", 5, "none of up, down and drained"},
           {"bookable: 80%", "rate: 1G", 5, "'rate' appears twice"},
           {"\"gpu[08-09],ps0\"", "gpu08,ps0", 6, "two sides, and has 3"},
           {"\"gpu[10-11]\", leaf1", "leaf1, leaf1", 7, "to itself"},
           {"links:", "---\nlinks:", 5, "second YAML document"},
       }) {
    const std::string text = absl::StrReplaceAll(kFile, {{slip.right, slip.wrong}});
    CHECK_THAT(
        Refusal(ParseTopology(text, "t.yaml").status()),
        StartsWith(absl::StrCat("t.yaml:", slip.line, ": ")) && ContainsSubstring(slip.cause));
  }
  for (const std::string& text :
       Names{"", "text", "[1]", "hosts: [a, b]", std::string(9000, '[')}) {
    CHECK_THAT(Refusal(ParseTopology(text, "t.yaml").status()), StartsWith("t.yaml:1: "));
  }
  CHECK_THAT(Refusal(LoadTopology("no/such.yaml").status()), StartsWith("no/such.yaml: cannot"));
  CHECK_THAT(Refusal(LoadTopology(".").status()), ContainsSubstring("directory"));
}

TEST_CASE("A huge product of links is refused before it is made") {
  const char* text = R"(switches: "s[1-20000]"
hosts: "h[1-20000]"
links: [{between: ["s[1-20000]", "h[1-20000]"], rate: 1G}])";
  CHECK_THAT(Refusal(ParseTopology(text, "t.yaml").status()),
             StartsWith("t.yaml:3: ") && ContainsSubstring("limit of 2000000 links"));
}

TEST_CASE("A list of millions of items is refused before it is parsed") {
  std::string text = "[";
  for (int item = 0; item < 5'000'001; ++item) text += "{},";
  CHECK_THAT(std::string(ParseTopology(text, "t.yaml").status().message()),
             ContainsSubstring("more than the limit of 5000000 items"));
}

TEST_CASE("Short and fully qualified names match each other") {
  const Topology topology = ParseTopology(R"(
switches: s
hosts: [gpu1, gpu10.a.org, "twin.a.org,twin.b.org"]
links: [{between: [gpu1, s], rate: 1G}])",
                                          "t.yaml")
                                .value();
  CHECK(topology.name(*topology.ResolveHost("GPU1.cluster.local")) == "gpu1");
  CHECK(topology.name(*topology.ResolveHost("gpu10")) == "gpu10.a.org");
  CHECK_THAT(Refusal(topology.ResolveHost("gpu10.b.org").status()), ContainsSubstring("is not in"));
  CHECK_THAT(Refusal(topology.ResolveHost("twin").status()), ContainsSubstring("could be"));
  CHECK_THAT(Refusal(topology.ResolveHost("s").status()), ContainsSubstring("is a switch"));
}

TEST_CASE("A comma outside brackets is refused with its line") {
  for (const char* text : {"\n,hosts: [a]", "{hosts: [a]}\n,", "---\n, "}) {
    CHECK_THAT(Refusal(ParseTopology(text, "t.yaml").status()),
               ContainsSubstring("t.yaml:2: this is not valid YAML: stray punctuation"));
  }
}

TEST_CASE("A generated spine-leaf file loads") {
  const SpineLeaf shape{.spines = 3,
                        .leaves = 4,
                        .hosts_per_leaf = 3,
                        .spare_hosts = 5,
                        .spine_rate = Rate::Mbps(12345.678),
                        .spine_relays = false};
  const Topology topology = ParseTopology(SpineLeafFile(shape).value(), "t.yaml").value();
  CHECK(CompressHostlist(topology.HostNames()) == "gpu[00-11],ps[0-4]");
  CHECK(CompressHostlist(topology.RelayNames()) == "leaf[0-3]");
  CHECK(topology.links().size() == 12 + 17);
  CHECK(LinkBetween(topology, "leaf3", "spine2").rate == Rate::Mbps(12345.678));
  CHECK(LinkBetween(topology, "ps4", "leaf0").rate == Rate::Gbps(100));
  CHECK_THAT(Refusal(SpineLeafFile({.spines = 0}).status()), ContainsSubstring("at least 1"));
  CHECK_THAT(Refusal(SpineLeafFile({.leaves = 1LL << 62}).status()), ContainsSubstring("limit"));
}

}  // namespace
}  // namespace banyan::planning
