// Real labs, for the tests that need a network.
#pragma once

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tests/support/daemons.h"

namespace banyan::testing {

inline constexpr int kPayload = 4 << 20;
// The tests find ip(8) and tc(8) here for their own use.
inline constexpr const char* kPath = "/usr/sbin:/usr/bin:/sbin:/bin";

inline void RequireNamespaces() {
  static const bool allowed = Process({"unshare", "--map-root-user", "--net", "--pid", "--fork",
                                       "--mount-proc", "tc", "qdisc"},
                                      {{"PATH", kPath}})
                                  .Wait() == 0;
  const char* ci = std::getenv("CI");
  if (!allowed && (ci == nullptr || *ci == '\0')) SKIP("this needs user namespaces and iproute2");
  REQUIRE(allowed);
}

// `banyan lab ARGUMENTS` with no privileges, even where the test is root.
inline Arguments Lab(const Arguments& arguments) {
  RequireNamespaces();
  const Arguments drop = {"unshare", "--map-user=1000", "--map-group=1000"};
  return (geteuid() == 0 ? drop : Arguments()) + Banyan(Arguments{"lab"} + arguments);
}

inline std::string Output(const Arguments& command) {
  Process process(command, {{"PATH", kPath}});
  const int status = process.Wait();
  INFO(process.err());
  REQUIRE(status == 0);
  return process.out();
}

inline void CheckRefused(const Arguments& command, int status, const std::string& message) {
  Process process(command);
  CHECK(process.Wait() == status);
  CHECK_THAT(process.err(), Catch::Matchers::ContainsSubstring(message));
}

// Two spines over two leaves, with gpu0, gpu1 and ps0 on the first and gpu2 and gpu3 on the second.
inline std::string Fabric(const std::string& relays = "all",
                          const std::string& spine_rate = "400Mbps") {
  return "--topology=" +
         WriteScratchFile("fabric.yaml",
                          Output(Banyan({"topology", "spine-leaf", "--leaves=2", "--relays", relays,
                                         "--host-rate=400Mbps", "--spine-rate", spine_rate})));
}

// What each direction of each link has carried, in payloads.
class Copies {
 public:
  explicit Copies(const std::string& json) : links_(nlohmann::json::parse(json)["links"]) {}

  double operator()(const std::string& from, const std::string& to) const {
    for (const nlohmann::json& link : links_) {
      if (link["from"] == from && link["to"] == to) return link["bytes"].get<double>() / kPayload;
    }
    FAIL("no link from " << from << " to " << to);
    return 0;
  }

 private:
  nlohmann::json links_;
};

// Headers, acknowledgements and the odd retransmission come on top.
inline auto About(double copies) {
  const double extra = 0.05 + 0.1 * copies;
  return Catch::Matchers::WithinAbs(copies + extra / 2, extra / 2);
}

// A lab that stays up, for commands from outside.
class RunningLab {
 public:
  explicit RunningLab(const std::string& topology, const Arguments& flags = {})
      : process_(
            Lab(Arguments{"shell", topology} + flags +
                Arguments{"--", "sh", "-c",
                          "setsid sleep 1000 & readlink /proc/self/ns/pid; exec sleep 1000"})) {
    Eventually([&] { return !process_.out().empty() || !IsRunning(process_.pid()); });
    INFO(process_.err());
    REQUIRE(!process_.out().empty());
  }

  Arguments Command(const std::string& verb, const Arguments& arguments) const {
    return Banyan(Arguments{"lab", verb, absl::StrCat("--lab=", process_.pid())} + arguments);
  }

  // Adds one payload each way between the two nodes, and returns all counts so far.
  Copies Exchange(const std::string& shard, const std::string& worker) const {
    const std::string job = absl::StrCat("--job=", ++jobs_);
    const Process server(
        Command("exec", Arguments{"--node=" + shard, "--"} + Banyan({"server", job})));
    Output(Command("exec", Arguments{"--node=" + worker, "--"} +
                               Banyan({"worker", "bench", job, "--rank=0", "--workers=1",
                                       "--rounds=1", absl::StrCat("--size=", kPayload)})));
    return Copies(Output(Command("counters", {"--json"})));
  }

  // The machine's living processes that are inside it.
  int Processes() const {
    int count = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      std::error_code gone;
      pid_t pid = 0;
      count += absl::SimpleAtoi(entry.path().filename().string(), &pid) &&
               read_symlink(entry.path() / "ns/pid", gone).string() + "\n" == process_.out() &&
               IsRunning(pid);
    }
    return count;
  }

  Process& process() { return process_; }

 private:
  Process process_;
  mutable int jobs_ = 0;
};

}  // namespace banyan::testing
