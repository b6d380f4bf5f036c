// An operator's commands, against a job that keeps running.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "tests/support/daemons.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("A running job follows drained links and reloaded files, and a broken file is refused") {
  const std::string path = SpineLeafFile();
  const std::string text = ReadFile(path);
  Daemons daemons({"--topology", path});
  daemons.StartRelays(AllSwitches());
  daemons.StartShard("ps2");
  Process& worker = daemons.StartBench(0, 1, {"--rounds=1000000", "--compute=0.01"});
  const auto trees = [&] { return daemons.Status()["jobs"][0]["trees"]; };
  const auto only_through = [&](const std::string& used, const std::string& unused) {
    const std::string now = trees().dump();
    return absl::StrContains(now, used) && !absl::StrContains(now, unused);
  };

  CHECK(daemons.Start({"link", "drain", "leaf0", "spine0"}).Wait() == 0);
  CHECK(Eventually([&] { return only_through("spine1", "spine0"); }));
  CHECK(daemons.Start({"link", "up", "spine0", "leaf0"}).Wait() == 0);
  CHECK(daemons.Start({"link", "down", "leaf0", "spine1"}).Wait() == 0);
  CHECK(Eventually([&] { return only_through("spine0", "spine1"); }));
  CHECK(daemons.Start({"link", "down", "leaf0", "leaf1"}).Wait() == 2);
  CHECK_THAT(daemons.last().err(), ContainsSubstring("no link between 'leaf0' and 'leaf1'"));

  std::ofstream(path) << absl::StrReplaceAll(text, {{"100Gbps", "100"}});
  CHECK(daemons.Start({"topology", "reload"}).Wait() == 2);
  CHECK_THAT(daemons.last().err(), ContainsSubstring("topology.yaml:6"));
  CHECK(trees()[0]["rate_bps"] == 100e9);

  std::ofstream(path) << absl::StrReplaceAll(text, {{"100Gbps", "10Gbps"}});
  daemons.scheduler().Signal(SIGHUP);
  CHECK(Eventually([&] { return trees()[0]["rate_bps"] == 10e9; }));
  CHECK(only_through("spine0", "spine1"));
  const size_t printed = worker.out().size();
  CHECK(Eventually([&] { return worker.out().size() > printed; }));
}

TEST_CASE("Output that cannot be written is a failure") {
  Process full(Arguments{"sh", "-c", "\"$@\" >/dev/full", "sh"} +
               Banyan({"topology", "spine-leaf"}));
  CHECK(full.Wait() == 1);
  CHECK_THAT(full.err(), ContainsSubstring("cannot write to standard output"));
}

}  // namespace
}  // namespace banyan::testing
