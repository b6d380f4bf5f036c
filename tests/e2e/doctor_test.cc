// `banyan doctor` and --transport rdma, in what does not depend on the machine having a card.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "tests/support/daemons.h"
#include "tests/support/sockets.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

// It returns each check's verdict and text.
std::map<std::string, std::string> Examine(const std::string& scheduler, const std::string& token,
                                           int status) {
  Process doctor(Banyan({"doctor", "--json", "--rdma-devices=none", "--scheduler", scheduler}),
                 {{"BANYAN_TOKEN", token}});
  CHECK(doctor.Wait() == status);
  std::map<std::string, std::string> findings;
  const nlohmann::json json = nlohmann::json::parse(doctor.out());
  for (const nlohmann::json& finding : json["findings"]) {
    findings[finding["check"]] =
        finding["verdict"].get<std::string>() + ": " + finding["text"].get<std::string>();
  }
  return findings;
}

TEST_CASE("The doctor tells a scheduler that is away from one that has another token") {
  const Daemons daemons({}, {{"BANYAN_TOKEN", "the-long-secret-of-this-test"}});
  auto findings = Examine(daemons.address(), "the-long-secret-of-this-test", 0);
  CHECK_THAT(findings["scheduler"], StartsWith("ok") && ContainsSubstring("from 127.0.0.1"));
  CHECK_THAT(findings["token"], StartsWith("ok"));
  CHECK_THAT(findings["shared memory"], StartsWith("ok"));
  CHECK(findings.contains("gpus"));

  for (const char* token : {"", "another"}) {
    findings = Examine(daemons.address(), token, 1);
    CHECK_THAT(findings["scheduler"], StartsWith("ok"));
    CHECK_THAT(findings["token"], StartsWith("fault") && ContainsSubstring("set BANYAN_TOKEN"));
  }

  Socket closed;
  findings =
      Examine(absl::StrCat("127.0.0.1:", closed.Reserve()), "the-long-secret-of-this-test", 1);
  CHECK_THAT(findings["scheduler"], StartsWith("fault") && ContainsSubstring("--listen"));
  CHECK_THAT(findings["token"], StartsWith("note"));
}

TEST_CASE("The doctor finds that its host is not in the topology") {
  Daemons daemons({"--topology", SpineLeafFile()});
  CHECK(daemons.Start({"doctor", "--rdma-devices=none", "--node=w1"}).Wait() == 0);
  Process& doctor = daemons.Start({"doctor", "--rdma-devices=none", "--node=stranger"});
  CHECK(doctor.Wait() == 1);
  CHECK_THAT(doctor.out(), ContainsSubstring("fault    node") && ContainsSubstring("'stranger'"));
}

TEST_CASE("A wait says what it is for, and what the scheduler has seen that may explain it") {
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartShard("ps0");
  Process& refused = daemons.Start(
      {"worker", "bench", "--job=mine", "--rank=1", "--workers=2", "--node=stranger"});
  REQUIRE(refused.Wait() != 0);
  const Process& waiting = daemons.StartBench(0, 2, {"--job=mine", "--timeout=100"});
  REQUIRE(Eventually([&] { return waiting.err().ends_with('\n'); }));
  CHECK_THAT(waiting.err(), ContainsSubstring("s for the join: still missing rank 1 and shard 0") &&
                                ContainsSubstring("on ps0 waits under the job name 'default'") &&
                                ContainsSubstring("has refused rank 1 on 'stranger'"));
  daemons.StartShard("ps1", {"--job=mine"});
  CHECK(daemons.StartBench(1, 2, {"--job=mine"}).Wait() == 0);
}

TEST_CASE("A mistyped command is named") {
  for (const auto& [words, said] : std::vector<std::pair<Arguments, std::string>>{
           {{"stauts"}, "'stauts' is not a command; did you mean 'status'?"},
           {{"topology", "learn", "--json"}, "'learn' is not a command; there are "}}) {
    Process program(Banyan(words));
    CHECK(program.Wait() == 2);
    CHECK_THAT(program.err(), ContainsSubstring(said));
  }
}

TEST_CASE("--transport rdma fails with the cause, and does not fall back") {
  Daemons daemons;
  Process& worker = daemons.StartBench(0, 1, {"--transport=rdma", "--rdma-devices=absent"});
  CHECK(worker.Wait() == 1);
  CHECK_THAT(worker.err(),
             ContainsSubstring("--transport rdma: ") && ContainsSubstring("this host has"));
}

TEST_CASE("Bad RDMA settings are refused as bad usage") {
  for (const Arguments& flags : {Arguments{"--rdma-gid=-1"},
                                 {"--rdma-traffic-class=256"},
                                 {"--transport=roce"},
                                 {"--transport=rdma", "--rdma-devices=none"}}) {
    Process doctor(Banyan(Arguments{"doctor"} + flags));
    CHECK(doctor.Wait() == 2);
    CHECK_THAT(doctor.err(), ContainsSubstring(flags[0].substr(0, flags[0].find('='))));
  }
}

}  // namespace
}  // namespace banyan::testing
