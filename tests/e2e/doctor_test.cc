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
