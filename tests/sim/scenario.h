// What the simulator's tests share: a fabric, and jobs that outlive the cluster they run on.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/sim/scripted_job.h"

namespace banyan::sim {

inline const std::vector<std::string>& Switches() {
  static const std::vector<std::string> names = {"spine0", "spine1", "leaf0",
                                                 "leaf1",  "leaf2",  "leaf3"};
  return names;
}

// Two spines over four leaves with two workers' hosts each, and three spare hosts.
inline std::string SpineLeaf(const std::string& host_rate = "1Gbps",
                             const std::string& spine_rate = "1Gbps") {
  std::string text = absl::StrCat(
      "switches: ['spine[0-1]', 'leaf[0-3]']\nhosts: ['w[0-7]', 'ps[0-2]']\n"
      "relays: ['spine[0-1]', 'leaf[0-3]']\nlinks:\n"
      "  - {between: ['leaf[0-3]', 'spine[0-1]'], rate: ",
      spine_rate, "}\n");
  for (int leaf = 0; leaf < 4; ++leaf) {
    absl::StrAppend(&text, "  - {between: ['w[", 2 * leaf, "-", 2 * leaf + 1, "]",
                    leaf < 3 ? absl::StrCat(",ps", leaf) : "", "', leaf", leaf,
                    "], rate: ", host_rate, "}\n");
  }
  return text;
}

inline std::vector<std::string> Names(const std::string& prefix, size_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (size_t index = 0; index < count; ++index) names.push_back(absl::StrCat(prefix, index));
  return names;
}

// Seeds take turns at one, two and four engines for each process.
inline size_t EnginesFor(uint64_t seed) { return size_t{1} << seed / 2 % 3; }

class Scenario {
 public:
  explicit Scenario(uint64_t seed, const std::string& topology = SpineLeaf(),
                    scheduler::SchedulerOptions options = {})
      : cluster(seed, topology, std::move(options)) {}

  // With `ports`, their kernels forward.
  void AddRelays(const std::vector<std::string>& nodes, size_t ports = 0) {
    for (const std::string& node : nodes) relays[node] = &cluster.AddRelay(node, {}, ports);
    cluster.timeline.RunFor(absl::Milliseconds(1));
  }

  ScriptedJob& Start(Script script) {
    ScriptedJob& job = jobs_.emplace_back(std::move(script));
    job.Start(cluster);
    return job;
  }

  void Finish(ScriptedJob& job, absl::Duration limit = absl::Seconds(50)) {
    cluster.timeline.RunUntil([&] { return job.ended(); }, limit);
    const std::string problems = job.Problems();
    INFO(problems);
    REQUIRE(problems.empty());
  }

  void CheckNothingIsHeld() {
    cluster.timeline.RunFor(absl::Milliseconds(500));
    const proto::Status status = cluster.Status();
    CHECK(status.jobs().empty());
    for (const proto::Status::Link& link : status.links()) CHECK(link.booked_bps() == 0);
    for (const proto::Status::Member& relay : status.relays()) {
      CAPTURE(relay.node());
      CHECK(relay.report().streams() == 0);
      CHECK(relay.report().connections() == 0);
      CHECK(relay.report().buffer_bytes() == 0);
      CHECK(relay.report().forwarding().admissions() == 0);
    }
  }

 private:
  std::deque<ScriptedJob> jobs_;

 public:
  Cluster cluster;
  std::map<std::string, Process*> relays;
};

}  // namespace banyan::sim
