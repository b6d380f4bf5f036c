// What an eavesdropper and a stranger get, on loopback.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "net/control/control_stream.h"
#include "tests/support/certificates.h"
#include "tests/support/daemons.h"
#include "tests/support/wiretap.h"

namespace banyan::testing {

namespace {

using Catch::Matchers::ContainsSubstring;

constexpr const char* kToken = "a-token-that-nobody-may-see";

Variables With(const Certificates& files) {
  return {{"BANYAN_TOKEN", kToken},
          {"BANYAN_TLS_CA", files.authority},
          {"BANYAN_TLS_CERT", files.certificate},
          {"BANYAN_TLS_KEY", files.key}};
}

uint16_t PortOf(const std::string& address) {
  return std::stoi(address.substr(address.rfind(':') + 1));
}

// One worker, whose session and whose hop are both recorded.
struct TappedJob : Daemons {
  explicit TappedJob(const Certificates& files) : Daemons({}, With(files)) {
    REQUIRE(GoesOn(worker));
  }

  Socket reserved;
  const uint16_t port = reserved.Reserve();
  Wiretap data{port};
  Wiretap control{PortOf(address())};
  Process& shard = StartShard("ps0");
  Process& worker = StartBench(
      0, 1,
      {"--scheduler", control.address(), absl::StrCat("--listen=127.0.0.1:", port), "--advertise",
       data.address(), "--transport=tcp", "--rounds=1000000", "--compute=0.01"});
};

TEST_CASE("The token is on no wire and in no log, and TLS hides all else") {
  const bool tls = GENERATE(false, true);
  TappedJob job(tls ? MakeCertificates() : Certificates());
  const std::string control = absl::StrJoin(job.control.recordings(), "");
  const std::string data = absl::StrJoin(job.data.recordings(), "");
  CHECK(absl::StrContains(control, "bench0") == !tls);
  CHECK(absl::StrContains(data, "worker 0 on w0") == !tls);
  CHECK(data.size() > 128 << 10);
  for (const std::string& text : {control, data, job.scheduler().err(), job.shard.err(),
                                  job.worker.err(), job.Status().dump()}) {
    CHECK(!absl::StrContains(text, kToken));
  }
}

TEST_CASE("A recorded handshake opens nothing") {
  TappedJob job({});
  // A header has 40 bytes, a nonce 16 and a proof 32.
  const std::string handshake = job.data.recordings().at(0).substr(0, 40 + 16 + 40 + 32);
  Socket hop;
  REQUIRE(hop.Connect(job.port));
  hop.Send(handshake);
  std::string answer;
  char next = 0;
  REQUIRE(Eventually([&] {
    answer += hop.Receive();
    return recv(hop.descriptor(), &next, 1, MSG_DONTWAIT | MSG_PEEK) == 0;
  }));
  CHECK(answer.size() <= 40 + 16);

  Socket session;
  REQUIRE(session.Connect(PortOf(job.address())));
  session.Send(job.control.recordings().at(0));
  CHECK(Eventually(
      [&] { return absl::StrContains(job.scheduler().err(), "answers no open challenge"); }));
  CHECK(GoesOn(job.worker));
}

TEST_CASE(
    "Under TLS, the scheduler turns away a client that has the token but no certificate of its "
    "authority") {
  const Certificates files = MakeCertificates();
  Daemons daemons({}, With(files));
  Certificates other;
  SECTION("none at all") {}
  SECTION("another's, though it trusts both") {
    other = MakeCertificates();
    other.authority =
        WriteScratchFile("both.pem", ReadFile(other.authority) + ReadFile(files.authority));
  }
  Process& status = daemons.Start({"status", "--timeout=1"}, With(other));
  CHECK(status.Wait() == 1);
  CHECK_THAT(status.err(), ContainsSubstring("--tls-"));
  CHECK(daemons.Status()["jobs"].empty());
}

TEST_CASE("With no token set, a private file keeps those out who cannot read it") {
  namespace fs = std::filesystem;
  const fs::path home = ScratchPath("home");
  const fs::path token = home / ".config/banyan/token";
  Daemons daemons({}, {{"HOME", home}});
  CHECK(fs::status(token).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  daemons.StartShard("ps0");
  const Process& worker = daemons.StartBench(0, 1, {"--rounds=1000000", "--compute=0.01"});
  REQUIRE(GoesOn(worker));
  for (const Variables& stranger :
       {Variables{{"HOME", ScratchPath("other")}}, Variables{{"BANYAN_INSECURE", "1"}}}) {
    Process& standby = daemons.Start({"server", "--standby"}, stranger);
    CHECK(standby.Wait() == 1);
    CHECK_THAT(standby.err(), ContainsSubstring("of its own user"));
  }
  CHECK(GoesOn(worker));

  fs::permissions(token, fs::perms::others_read, fs::perm_options::add);
  Process& status = daemons.Start({"status"});
  CHECK(status.Wait() == 2);
  CHECK_THAT(status.err(), ContainsSubstring("is open to other users"));
}

TEST_CASE("The scheduler takes only a few KiB from a client that has not proved the token") {
  Daemons daemons({}, {{"BANYAN_TOKEN", kToken}});
  Wiretap tap(PortOf(daemons.address()));
  {
    net::ControlStream stream("127.0.0.1", PortOf(tap.address()), nullptr);
    REQUIRE(stream.Receive(kPatience).value().has_challenge());
    proto::ClientMessage message;
    message.mutable_registration()->set_job(std::string(8 << 20, 'x'));
    stream.Send(std::move(message));
    CHECK(!stream.Receive(absl::Seconds(1)).ok());
  }
  CHECK(tap.recordings().at(0).size() < 8 << 10);
}

TEST_CASE("Files that cannot serve for TLS are refused at once, by their flag") {
  Certificates files = MakeCertificates();
  std::string message;
  SECTION("missing") { files.key.clear(), message = "lacks --tls-key"; }
  SECTION("another's key") { files.key = MakeCertificates().key, message = "--tls-key"; }
  SECTION("another's authority") {
    files.authority = MakeCertificates().authority, message = "--tls-cert";
  }
  SECTION("expired") { files = MakeCertificates(-60), message = "has expired"; }
  for (const char* daemon : {"scheduler", "server"}) {
    Process process(Banyan({daemon, "--listen=127.0.0.1:0"}), With(files));
    CHECK(process.Wait() == 2);
    CHECK_THAT(process.err(), ContainsSubstring(message));
  }
}

TEST_CASE("Every element is right through relays and shards under TLS") {
  Process run(
      Banyan({"run", "-n4", "--shards=2", "--transport=tcp", "--topology", SpineLeafFile(), "--"}) +
          Banyan({"worker", "bench", "--op=step", "--size=8MiB", "--rounds=3"}),
      With(MakeCertificates()));
  CHECK(run.Wait() == 0);
  CHECK_THAT(run.out() + run.err(), ContainsSubstring("every element verified"));
}

}  // namespace

}  // namespace banyan::testing
