// A link that seems cut is avoided for a while, but never against the file's or an operator's word.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "absl/strings/str_cat.h"
#include "planning/topology/topology_file.h"
#include "scheduler/cluster.h"

namespace banyan::scheduler {
namespace {

using planning::LinkState;

constexpr absl::Time kStart = absl::UnixEpoch();
constexpr absl::Duration kTerm = absl::Seconds(30);

// The file's link between gpu0 and left has this state. With none, the file lacks the link.
planning::Topology File(std::optional<LinkState> state) {
  std::string text =
      "switches: [left, right]\nhosts: [gpu0]\nlinks:\n"
      "- {between: [gpu0, right], rate: 10G}\n"
      "- {between: [left, right], rate: 10G}\n";
  if (state) {
    absl::StrAppend(&text,
                    "- {between: [gpu0, left], rate: 10G, state: ", planning::LinkStateName(*state),
                    "}\n");
  }
  return planning::ParseTopology(text, "file").value();
}

struct SuspectsBench {
  void Blame() {
    suspects.BlameLink("left", "gpu0", kStart);
    REQUIRE(state() == LinkState::kDrained);
  }
  void Reload(std::optional<LinkState> in_file) {
    REQUIRE(fabric.ReplaceTopology(File(in_file)).ok());
  }
  LinkState state() const { return fabric.topology()->links().back().state; }

  Fabric fabric{File(LinkState::kUp), absl::Hours(1), 1};
  absl::btree_map<std::string, PeerPtr> relays;
  Suspects suspects{fabric, relays, kTerm, [](std::string_view) {}};
};

TEST_CASE_METHOD(SuspectsBench, "A suspected link is avoided for its term, also after a reload") {
  Blame();
  Reload(LinkState::kUp);
  suspects.Poll(kStart + kTerm / 2);
  CHECK(state() == LinkState::kDrained);
  suspects.Poll(kStart + kTerm);
  CHECK(state() == LinkState::kUp);
}

TEST_CASE_METHOD(SuspectsBench, "A suspected link stays as a reloaded file has closed it") {
  const LinkState closed = GENERATE(LinkState::kDown, LinkState::kDrained);
  Blame();
  Reload(closed);
  CHECK(state() == closed);
  SECTION("when its term ends") { suspects.Poll(kStart + kTerm); }
  SECTION("when a job cannot do without it") { CHECK(!suspects.ClearLinks()); }
  CHECK(state() == closed);
}

TEST_CASE_METHOD(SuspectsBench, "A suspected link stays as an operator has set it by any name") {
  Blame();
  REQUIRE(fabric.SetLinkState("gpu0.example.org", "LEFT", LinkState::kDown).ok());
  suspects.Poll(kStart + kTerm);
  CHECK(state() == LinkState::kDown);
  Reload(LinkState::kUp);
  CHECK(state() == LinkState::kDown);
}

TEST_CASE_METHOD(SuspectsBench,
                 "A suspected link that leaves the file comes back as the file says") {
  Blame();
  Reload(std::nullopt);
  suspects.Poll(kStart + kTerm);
  Reload(LinkState::kUp);
  CHECK(state() == LinkState::kUp);
}

TEST_CASE_METHOD(SuspectsBench, "A suspected link that an operator had set up is tried again") {
  Reload(LinkState::kDown);
  REQUIRE(fabric.SetLinkState("gpu0", "left", LinkState::kUp).ok());
  Blame();
  suspects.Poll(kStart + kTerm);
  CHECK(state() == LinkState::kUp);
}

}  // namespace
}  // namespace banyan::scheduler
