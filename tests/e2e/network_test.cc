// Daemons on several hosts, which are network namespaces inside one that the test makes for itself.
// Nothing here can reach the machine's own network, and nothing needs root.
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/daemons.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const Variables kCluster = {{"BANYAN_TOKEN", "the-long-secret-of-this-test"},
                            {"BANYAN_TIMEOUT", "30"}};
const Arguments kBench = {"worker", "bench", "--workers=2", "--size=8MiB", "--rounds=2"};

bool BecomeRootOfOwnNamespaces() {
  const std::string user = absl::StrCat("0 ", geteuid(), " 1");
  const std::string group = absl::StrCat("0 ", getegid(), " 1");
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) != 0) return false;
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << user;
  std::ofstream("/proc/self/gid_map") << group;
  setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin", 1);
  return Process({"ip", "link", "set", "lo", "up"}).Wait() == 0;
}

class Host {
 public:
  Host() {
    static const bool allowed = BecomeRootOfOwnNamespaces();
    const char* ci = std::getenv("CI");
    if (!allowed && (ci == nullptr || *ci == '\0')) SKIP("this needs user namespaces and ip(8)");
    REQUIRE(allowed);
    const Process& holder =
        processes_.emplace_back(Arguments{"unshare", "--net", "sh", "-c", "echo; exec sleep 1000"});
    REQUIRE(Eventually([&] { return !holder.out().empty(); }));
    pid_ = absl::StrCat(holder.pid());
    Shell("ip link set lo up");
  }

  Process& Run(const Arguments& command, const Variables& variables = kCluster) {
    return processes_.emplace_back(Arguments{"nsenter", "--net", "--target", pid_} + command,
                                   variables);
  }

  std::string Shell(const std::string& script) {
    Process& shell = Run({"sh", "-ec", script});
    const int status = shell.Wait();
    INFO(shell.err());
    REQUIRE(status == 0);
    return shell.out();
  }

  // A cable between interfaces of this name, with addresses `network`.1 here and .2 there.
  void Wire(Host& other, const std::string& name, const std::string& network) {
    Shell(absl::StrCat("ip link add ", name, " type veth peer name ", name, " netns ", other.pid_));
    const std::string up = absl::StrCat("/24 dev ", name, "; ip link set ", name, " up");
    Shell(absl::StrCat("ip address add ", network, ".1", up));
    other.Shell(absl::StrCat("ip address add ", network, ".2", up));
  }

  uint64_t BytesReceived(const std::string& interface) {
    return nlohmann::json::parse(
        Shell("ip -json -stats link show " + interface))[0]["stats64"]["rx"]["bytes"];
  }

 private:
  std::deque<Process> processes_;
  std::string pid_;
};

TEST_CASE("A member waits while the scheduler's name does not resolve yet") {
  Host host;
  const std::string hosts = WriteScratchFile("hosts", "127.0.0.1 localhost\n");
  REQUIRE(mount(hosts.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr) == 0);
  host.Run(Banyan({"scheduler"}));
  host.Run(Banyan({"server"}));
  Process& worker = host.Run(Banyan({"worker", "bench", "--rank=0", "--workers=1", "--size=4KiB",
                                     "--scheduler=scheduler.invalid:7400"}));
  REQUIRE(Eventually(
      [&] { return absl::StrContains(worker.err(), "'scheduler.invalid' does not resolve"); }));
  std::ofstream(hosts, std::ios::app) << "127.0.0.1 scheduler.invalid\n";
  CHECK(worker.Wait() == 0);
}

TEST_CASE("Data takes the network of NCCL_SOCKET_IFNAME, and the log says so") {
  Host head;
  Host remote;
  head.Wire(remote, "eth0", "10.1.0");
  head.Wire(remote, "eth1", "10.2.0");
  Variables site = kCluster;
  site["NCCL_SOCKET_IFNAME"] = "eth1";
  site["BANYAN_SCHEDULER"] = "10.1.0.1";
  head.Run(Banyan({"scheduler", "--listen=0.0.0.0:7400"}), site);
  head.Run(Banyan({"server", "--node=a"}), site);
  head.Run(Banyan(kBench + Arguments{"--rank=0", "--node=a"}), site);
  Process& worker = remote.Run(Banyan(kBench + Arguments{"--rank=1", "--node=b"}), site);
  CHECK(worker.Wait() == 0);
  CHECK_THAT(worker.err(), ContainsSubstring("data takes eth1 (10.2.0.2), for NCCL_SOCKET_IFNAME"));
  CHECK(remote.BytesReceived("eth1") > 16'000'000);
  CHECK(remote.BytesReceived("eth0") < 1'000'000);
}

TEST_CASE("A scheduler on a name that its host maps to loopback takes other hosts, in IPv6 too") {
  Host head;
  Host remote;
  head.Wire(remote, "eth0", "10.1.0");
  head.Shell("ip address add fd00::1/64 dev eth0 nodad");
  remote.Shell("ip address add fd00::2/64 dev eth0 nodad");
  const std::string hosts = WriteScratchFile("own-hosts", "127.0.0.1 localhost\n127.0.1.1 head\n");
  REQUIRE(mount(hosts.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr) == 0);
  head.Run(Banyan({"scheduler", "--listen=head:7400", "--http=0.0.0.0:7480"}));
  for (const char* address : {"10.1.0.1", "[fd00::1]"})
    CHECK(remote.Run(Banyan({"status", "--scheduler", address})).Wait() == 0);
  for (const std::string ip : {"10.1.0.1", "fd00::1"})
    CHECK(remote.Run({"bash", "-c", "exec 3<>/dev/tcp/" + ip + "/7480"}).Wait() == 0);
}

TEST_CASE("The doctor tries the ways between hosts") {
  Host head;
  Host remote;
  head.Wire(remote, "eth0", "10.1.0");
  head.Run(Banyan({"scheduler", "--listen=0.0.0.0:7400"}));
  head.Run(Banyan({"server", "--node=a", "--scheduler=10.1.0.1", "--listen=:7500"}));
  REQUIRE(Eventually([&] {
    Process& status = head.Run(Banyan({"status"}));
    return status.Wait() == 0 && absl::StrContains(status.out(), ":7500");
  }));
  const auto examine = [&](int status) {
    Process& doctor = remote.Run(Banyan(
        {"doctor", "--node=b", "--scheduler=10.1.0.1", "--listen=:7501", "--rdma-devices=none"}));
    const int found = doctor.Wait();
    INFO(doctor.out() << doctor.err());
    CHECK(found == status);
    return doctor.out();
  };
  SECTION("that work") {
    CHECK_THAT(examine(0), ContainsSubstring("1500 bytes reach a at 10.1.0.1:7500") &&
                               ContainsSubstring("a connects to this host's port 7501") &&
                               ContainsSubstring("bit/s to a over tcp"));
  }
  SECTION("with firewalls") {
    head.Shell("ip rule add sport 7500 blackhole; ip rule add dport 7501 blackhole");
    CHECK_THAT(examine(1), ContainsSubstring("this host cannot connect to a at 10.1.0.1:7500") &&
                               ContainsSubstring("a cannot connect to this host's port 7501"));
  }
  SECTION("that drop large packets") {
    remote.Shell("ip link set eth0 mtu 9000 gso_max_segs 1");
    head.Shell("ip route replace 10.1.0.0/24 dev eth0 advmss 8960");
    CHECK_THAT(examine(1),
               ContainsSubstring("packets of 9000 bytes do not reach a at 10.1.0.1:7500, while "
                                 "those of 1500 do") &&
                   ContainsSubstring("do not reach the scheduler"));
  }
}

TEST_CASE("A remote peer is never given a loopback or container-bridge address") {
  Host head;
  Host remote;
  Host container;
  head.Wire(container, "docker0", "172.17.0");
  head.Wire(remote, "eth0", "10.1.0");
  // The remote host has no route to the bridge, and its loopback is its own.
  SECTION("a worker that reaches the scheduler over loopback") {
    head.Run(Banyan({"scheduler", "--listen=0.0.0.0:7400"}));
    remote.Run(Banyan({"server", "--node=b", "--scheduler=10.1.0.1"}));
    remote.Run(Banyan(kBench + Arguments{"--rank=0", "--node=b", "--scheduler=10.1.0.1"}));
    CHECK(head.Run(Banyan(kBench + Arguments{"--rank=1", "--node=a"})).Wait() == 0);
  }
  SECTION("a worker that reaches the scheduler over a bridge") {
    container.Wire(remote, "eth1", "10.2.0");
    container.Run(Banyan({"scheduler", "--listen=0.0.0.0:7400"}));
    const Arguments from_remote = {"--node=b", "--scheduler=10.2.0.1", "--interface=eth0"};
    remote.Run(Banyan(Arguments{"server"} + from_remote));
    remote.Run(Banyan(kBench + Arguments{"--rank=0"} + from_remote));
    CHECK(head.Run(Banyan(kBench + Arguments{"--rank=1", "--node=a", "--scheduler=172.17.0.2"}))
              .Wait() == 0);
  }
  SECTION("a worker that was told to listen on loopback alone") {
    head.Run(Banyan({"scheduler", "--listen=0.0.0.0:7400"}));
    remote.Run(Banyan({"server", "--node=b", "--scheduler=10.1.0.1"}));
    remote.Run(Banyan(kBench + Arguments{"--rank=0", "--node=b", "--scheduler=10.1.0.1"}));
    Process& local =
        head.Run(Banyan(kBench + Arguments{"--rank=1", "--node=a", "--listen=127.0.0.1:0"}));
    CHECK(local.Wait() == 1);
    CHECK_THAT(local.err(), ContainsSubstring("to worker 1 on a: it takes data only at 127.0.0.1"));
  }
}

TEST_CASE("Data takes a second network while control uses the first") {
  Host a;
  Host b;
  a.Wire(b, "control", "10.1.0");
  a.Wire(b, "data", "10.2.0");
  a.Run(Banyan({"scheduler", "--interface=control"}));
  const Arguments scheduler = {"--scheduler=10.1.0.1:7400"};
  a.Run(Banyan(Arguments{"server", "--node=a", "--interface=data"} + scheduler));
  a.Run(Banyan(kBench + Arguments{"--rank=0", "--node=a", "--interface=data"} + scheduler));
  CHECK(b.Run(Banyan(kBench + Arguments{"--rank=1", "--node=b", "--interface=10.2.0.0/16"} +
                     scheduler))
            .Wait() == 0);
  for (Host* host : {&a, &b}) {
    CHECK(host->BytesReceived("data") > 2 * 8 * 1024 * 1024);
    CHECK(host->BytesReceived("control") < 100'000);
  }
}

TEST_CASE("Daemons listen only on the given address and ports") {
  Host a;
  Host b;
  a.Wire(b, "eth0", "10.1.0");
  // There is no token, so this also shows that --insecure lets them.
  const Variables insecure = {{"BANYAN_INSECURE", "1"},
                              {"BANYAN_SCHEDULER", "10.1.0.1:7000"},
                              {"BANYAN_LISTEN", "10.1.0.1:7100-7103"}};
  a.Run(Banyan({"scheduler", "--listen=10.1.0.1:7000"}), insecure);
  a.Run(Banyan({"relay"}), insecure);
  a.Run(Banyan({"server"}), insecure);
  const Arguments bench = {"worker",        "bench",         "--workers=2", "--size=4KiB",
                           "--compute=0.1", "--rounds=1000", "--json"};
  a.Run(Banyan(bench + Arguments{"--rank=0"}), insecure);
  const Process& worker = a.Run(Banyan(bench + Arguments{"--rank=1"}), insecure);
  REQUIRE(Eventually([&] { return !worker.out().empty(); }));
  // gRPC binds an IPv4 address in its IPv6 form.
  CHECK(a.Shell("ss -Hlntu | awk '{print $5}' | sed 's/^.::ffff://; s/]//' | sort | xargs") ==
        "10.1.0.1:7000 10.1.0.1:7100 10.1.0.1:7101 10.1.0.1:7102 10.1.0.1:7103\n");
}

TEST_CASE("Without a token, a member of an insecure cluster still needs --insecure itself") {
  Host a;
  Host b;
  a.Wire(b, "eth0", "10.1.0");
  a.Run(Banyan({"scheduler", "--listen=10.1.0.1", "--insecure"}), {});
  Process& shard = b.Run(Banyan({"server", "--scheduler=10.1.0.1"}), {});
  CHECK(shard.Wait() == 1);
  CHECK_THAT(shard.err(), ContainsSubstring("to join it, give --insecure"));
  CHECK(b.Run(Banyan({"status", "--scheduler=10.1.0.1"}), {}).Wait() == 0);
}

TEST_CASE("Two jobs without privileges share a host") {
  Host host;
  // A further user namespace, in which the process is nobody, has no rights over the network.
  const Arguments job = Arguments{"unshare", "--user"} + Banyan({"run", "-n", "2", "--"}) +
                        Banyan({"worker", "bench", "--size=1MiB", "--rounds=20", "--compute=0.05"});
  Process& first = host.Run(job, {});
  Process& second = host.Run(job, {});
  CHECK(first.Wait() == 0);
  CHECK(second.Wait() == 0);
}

}  // namespace
}  // namespace banyan::testing
