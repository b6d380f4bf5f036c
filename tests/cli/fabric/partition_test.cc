#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"
#include "cli/fabric/commands.h"
#include "cli/partition/command.h"
#include "planning/topology/input_file.h"
#include "tests/cli/fabric/support.h"

namespace banyan::cli {
namespace {

using Catch::Matchers::WithinRel;

// Bytes that take a second at 1 Gbit/s.
constexpr double kSecondOfBytes = 1.25e8 * 1448 / 1514;

struct Block {
  double seconds = 1;  // Forward, for each sample. Backward takes twice as long.
  double activation_bytes = 0;
  double parameter_bytes = 0;
};

// gpu0 and gpu1 are on leaf0, and gpu2 and gpu3 on leaf1.
PartitionOptions Pipeline(const std::vector<Block>& blocks, const std::string& hosts,
                          const std::string& spine_rate = "1G", double overhead_s = 0) {
  Json layers;
  for (const Block& block : blocks) {
    Json samples;
    for (const int size : {1, 2, 8}) {
      samples.push_back({{"micro_batch", size},
                         {"forward_s", overhead_s + block.seconds * size},
                         {"backward_s", 2 * block.seconds * size},
                         {"activation_bytes", block.activation_bytes * size}});
    }
    layers.push_back({{"name", "block" + std::to_string(layers.size())},
                      {"parameter_bytes", block.parameter_bytes},
                      {"samples", samples}});
  }
  const SpineLeafOptions fabric{
      .spines = 1, .leaves = 2, .host_rate = "1G", .spine_rate = spine_rate, .relays = "none"};
  return {.profile = Write("profile.json", Json{{"layers", layers}}.dump()),
          .topology = Write("racks.yaml", Output(RunTopologySpineLeaf, fabric)),
          .hosts = hosts,
          .batch = 8,
          .json = true};
}

Json PlanOf(const PartitionOptions& options) { return Json::parse(Output(RunPartition, options)); }

Json Column(const Json& plan, const char* key) {
  Json values;
  for (const Json& stage : plan["stages"]) values.push_back(stage[key]);
  return values;
}

std::string Refused(const PartitionOptions& options) {
  std::ostringstream out;
  const absl::Status status = RunPartition(options, out);
  CHECK(absl::IsInvalidArgument(status));
  CHECK(out.str().empty());
  return std::string(status.message());
}

TEST_CASE("A plan balances time and not layers, and stands beside the even split") {
  const Json plan = PlanOf(Pipeline({{3}, {1}, {1}, {1}}, "gpu[0-1]"));
  CHECK(Column(plan, "hosts") == Json::parse(R"([["gpu0"], ["gpu1"]])"));
  CHECK(Column(plan, "first_layer") == Json{0, 1});
  CHECK(Column(plan, "last_layer") == Json{0, 3});
  CHECK(plan["micro_batches"] == 8);
  CHECK(plan["exact"] == true);
  CHECK_THAT(plan["step_s"], WithinRel(9 * 9 + 2e-4, 1e-9));
  CHECK_THAT(plan["even"]["step_s"], WithinRel(8 * 12 + 6 + 2e-4, 1e-9));
  CHECK(plan["random"]["step_s"] >= plan["step_s"]);
}

TEST_CASE("An overhead for each micro-batch makes them larger, also between the profiled sizes") {
  const Json plan = PlanOf(Pipeline({{1}, {1}}, "gpu[0-1]", "1G", 6));
  CHECK(plan["micro_batch"] == 4);
  CHECK_THAT(plan["step_s"], WithinRel(3 * (6 + 12) + 2e-4, 1e-9));
}

TEST_CASE("A slow link moves the cut to a small activation") {
  const std::vector<Block> blocks = {{1, 1}, {1, kSecondOfBytes}, {1, 2 * kSecondOfBytes}, {1}};
  const Json near = PlanOf(Pipeline(blocks, "gpu0,gpu1", "100M"));
  CHECK(near["stages"][0]["last_layer"] == 1);
  CHECK_THAT(near["stages"][0]["send_s"], WithinRel(1.0001, 1e-6));
  CHECK(PlanOf(Pipeline(blocks, "gpu0,gpu2", "100M"))["stages"][0]["last_layer"] == 0);
}

TEST_CASE("Whatever moves more bytes stays within the racks") {
  for (const bool heavy_parameters : {false, true}) {
    const Block block{0.01, heavy_parameters ? 1 : kSecondOfBytes,
                      heavy_parameters ? kSecondOfBytes : 1};
    PartitionOptions options = Pipeline({block, block}, "gpu0,gpu2,gpu3,gpu1", "100M");
    options.replicas = 2;
    const Json plan = PlanOf(options);
    CHECK(Column(plan, "hosts") == Json::parse(heavy_parameters
                                                   ? R"([["gpu0", "gpu1"], ["gpu2", "gpu3"]])"
                                                   : R"([["gpu0", "gpu2"], ["gpu1", "gpu3"]])"));
    // Two replicas exchange half of the gradients, and half of the results.
    if (heavy_parameters) CHECK_THAT(plan["stages"][0]["round_s"], WithinRel(1, 0.01));
  }
}

TEST_CASE("Replicas share the link that their activations cross") {
  const Block block{0.01, kSecondOfBytes, 1000 * kSecondOfBytes};
  PartitionOptions options = Pipeline({block, block}, "gpu[0-3]", "100M");
  options.replicas = 2;
  CHECK_THAT(PlanOf(options)["stages"][0]["send_s"], WithinRel(20, 1e-4));
}

TEST_CASE("Fast hosts get more layers, and hosts with little memory fewer") {
  PartitionOptions options = Pipeline(std::vector<Block>(8, {1, 0, 1e9}), "gpu[0-1]");
  options.host_speed = {"gpu1=3", "1"};
  CHECK(Column(PlanOf(options), "last_layer") == Json{1, 7});
  options.host_memory = {"80GB", "gpu1=12GB"};
  const Json plan = PlanOf(options);
  CHECK(Column(plan, "memory_bytes") == Json{20e9, 12e9});
  CHECK(plan["even"].is_null());
}

// Sixteen hosts on one switch, or in a row of switches with one each.
std::string Hosts(bool in_a_row) {
  std::string text = "hosts: ['h[0-15]']\nswitches: ['s[0-15]']\nlinks:\n";
  for (int host = 0; host < 16; ++host) {
    absl::StrAppend(&text, "  - {between: [h", host, ", s", in_a_row ? host : 0, "], rate: 1G}\n");
    if (host > 0)
      absl::StrAppend(&text, "  - {between: [s", host - 1, ", s", host, "], rate: 1G}\n");
  }
  return Write("hosts.yaml", text);
}

TEST_CASE("Large hosts go to the large layers, wherever those lie") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    // Each host is exactly as large as one run of layers.
    std::vector<Block> blocks;
    std::vector<int> sizes(5 + random() % 8);
    for (int& size : sizes) {
      size = 1 << random() % 4;
      const int parts = random() % 2 == 0 ? 1 : 2;
      blocks.insert(blocks.end(), parts, {1, 0, 1e9 * size / 4 / parts});
    }
    std::ranges::shuffle(sizes, random);
    PartitionOptions options = Pipeline(blocks, absl::StrCat("h[0-", sizes.size() - 1, "]"));
    options.topology = Hosts(false);
    for (size_t host = 0; host < sizes.size(); ++host)
      options.host_memory.push_back(absl::StrCat("h", host, "=", sizes[host], "GB"));
    CAPTURE(trial);
    double total = 0;
    for (const double bytes : Column(PlanOf(options), "memory_bytes")) total += bytes;
    CHECK(total == 1e9 * std::reduce(sizes.begin(), sizes.end()));
  }
}

TEST_CASE("A refusal names the layer that no host holds, or the host that is full") {
  PartitionOptions options = Pipeline({{1, 0, 1e9}, {1, 0, 1e9}, {1, 0, 3e9}}, "gpu[0-1]");
  options.host_memory = {"gpu0=1GB", "gpu1=10GB"};
  CHECK_THAT(Refused(options),
             ContainsSubstring("'block2', alone") && ContainsSubstring("no host"));
  options.host_memory = {"gpu0=1GB", "gpu1=12GB"};
  CHECK_THAT(Refused(options),
             ContainsSubstring("'block2', alone") && ContainsSubstring("'gpu0' has"));
}

TEST_CASE("Stages follow a row of switches, in whatever order its hosts are given") {
  PartitionOptions options =
      Pipeline(std::vector<Block>(6, {0.01, kSecondOfBytes}), "h2,h5,h0,h3,h1,h4");
  options.topology = Hosts(true);
  CHECK(Column(PlanOf(options), "hosts") ==
        Json::parse(R"([["h5"], ["h4"], ["h3"], ["h2"], ["h1"], ["h0"]])"));
}

TEST_CASE("1F1B fits where GPipe's activations do not") {
  PartitionOptions options = Pipeline(std::vector<Block>(4, {1, 1e6}), "gpu0");
  options.ranks_per_host = 2;
  options.host_memory = {"9MB"};
  CHECK_THAT(Refused(options),
             ContainsSubstring("does not fit: layer 2, 'block2', after the 1 layer"));
  options.schedule = "1f1b";
  CHECK(Column(PlanOf(options), "memory_bytes") == Json{4e6, 2e6});
}

TEST_CASE("The text and the picture show the timeline") {
  PartitionOptions options = Pipeline({{1, kSecondOfBytes}, {1}}, "gpu[0-1]");
  options.json = false;
  options.batch = 2;
  options.svg = Write("timeline.svg", "");
  // Eleven seconds, of eight columns each.
  const auto cells = [](std::string_view seconds) {
    std::string line;
    for (const char letter : seconds) line.append(8, letter);
    return line + "\n";
  };
  CHECK_THAT(
      Output(RunPartition, options),
      ContainsSubstring("stage 0   " + cells("Ff.....BBbb")) && ContainsSubstring(cells(" >>")) &&
          ContainsSubstring("stage 1   " + cells("..FfBBbb...")) && ContainsSubstring("11 s"));
  CHECK_THAT(planning::ReadInputFile(options.svg).value(), ContainsSubstring("stage 1</text>"));
}

TEST_CASE("What cannot be planned is refused with its cause") {
  const PartitionOptions good = Pipeline({{1}, {1, 0, 1e15}, {1}}, "gpu[0-1]");
  const auto with = [&](auto field, auto value) {
    PartitionOptions options = good;
    options.*field = {value};
    return Refused(options);
  };
  CHECK_THAT(Refused(good), ContainsSubstring("does not fit: layer 1, 'block1', alone"));
  CHECK_THAT(with(&PartitionOptions::hosts, "gpu[0-3]"),
             ContainsSubstring("4 stages") && ContainsSubstring("'block2'"));
  CHECK_THAT(with(&PartitionOptions::hosts, "gpu0,gpu0"), ContainsSubstring("'gpu0' twice"));
  CHECK_THAT(with(&PartitionOptions::hosts, "gpu9"), ContainsSubstring("gpu9"));
  CHECK_THAT(with(&PartitionOptions::hosts, "leaf0"), ContainsSubstring("switch"));
  CHECK_THAT(with(&PartitionOptions::replicas, 3), ContainsSubstring("stages of 3 replicas"));
  CHECK_THAT(with(&PartitionOptions::replicas, 0), ContainsSubstring("--replicas must be"));
  CHECK_THAT(with(&PartitionOptions::batch, -1), ContainsSubstring("--batch must be"));
  CHECK_THAT(with(&PartitionOptions::batch, 1'000'003), ContainsSubstring("size from 1 to 8"));
  CHECK_THAT(with(&PartitionOptions::schedule, "zero-bubble"), ContainsSubstring("gpipe or 1f1b"));
  CHECK_THAT(with(&PartitionOptions::host_speed, "nan"),
             ContainsSubstring("--host-speed: a speed"));
  CHECK_THAT(with(&PartitionOptions::host_memory, "gpu9=1GB"), ContainsSubstring("--host-memory"));
}

}  // namespace
}  // namespace banyan::cli
