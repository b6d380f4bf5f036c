// Jobs in a lab whose switches forward in the kernel.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <deque>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/forwarding/support.h"
#include "tests/support/daemons.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::json;

constexpr uint64_t kPulled = 8 << 20;

class KernelLab {
 public:
  // By default gpu0, gpu1 and ps0 are on leaf0, and gpu2 and gpu3 on leaf1.
  explicit KernelLab(const std::string& relays = "all", const Arguments& size = {"--leaves=2"})
      : lab_(Command(relays, size), WithSystemTools()) {
    Eventually([&] { return !lab_.out().empty() || !IsRunning(lab_.pid()); });
    INFO(lab_.err());
    REQUIRE(!lab_.out().empty());
  }

  Arguments On(const std::string& node, const Arguments& command) const {
    return Banyan({"lab", "exec", absl::StrCat("--lab=", lab_.pid()), node, "--"}) + command;
  }
  Process& Start(const std::string& node, const Arguments& arguments) {
    return started_.emplace_back(On(node, Banyan(arguments)), WithSystemTools());
  }
  Process& StartRelay(const std::string& node, const std::string& forwarding) {
    // The lab has a /dev/shm and process ids of its own.
    Process& relay = started_.emplace_back(
        On(node, Arguments{"sh", "-c", R"(echo $$ >/dev/shm/relay; exec "$@")", "sh"} +
                     Banyan({"relay", "--forwarding=" + forwarding})),
        WithSystemTools());
    REQUIRE(Eventually(
        [&] { return !relay.err().empty() && !Find(Status()["relays"], node).empty(); }));
    return relay;
  }

  // Every worker checks every element. Before a pull, rank 0 stores the values, which go up through
  // relays unless it is beside the shard. There it also sends for the shard. Returns the job's
  // status.
  Json Bench(const std::string& op, const Arguments& flags = {},
             const Arguments& hosts = {"ps0", "gpu0", "gpu1", "gpu2", "gpu3"}) {
    std::vector<Process*> members = {&Start("ps0", {"server"})};
    for (size_t rank = 0; rank < hosts.size(); ++rank) {
      members.push_back(&Start(hosts[rank], Arguments{"worker", "bench", "--op=" + op, "--rounds=2",
                                                      absl::StrCat("--size=", kPulled / 2),
                                                      absl::StrCat("--rank=", rank),
                                                      absl::StrCat("--workers=", hosts.size())} +
                                                flags));
    }
    for (Process* member : members) {
      const int status = member->Wait();
      INFO(member->err() << lab_.err());
      REQUIRE(status == 0);
    }
    return Status()["ended_jobs"].back();
  }

  Json Status() const { return Json::parse(OutputOf(On("ps0", Banyan({"status", "--json"})))); }

  static Json Find(const Json& members, const std::string& node) {
    for (const Json& member : members) {
      if (member["node"] == node) return member;
    }
    return Json::object();
  }
  static uint64_t Datagrams(const Json& members, const std::string& node, const char* counter) {
    return Find(members, node).value("datagrams", Json::object()).value(counter, uint64_t{0});
  }

  // The bytes that have reached the node's IP layer, to be delivered or routed.
  uint64_t IpInput(const std::string& node) const {
    std::vector<std::vector<std::string>> rows;
    const std::string text = OutputOf(On(node, {"grep", "IpExt:", "/proc/net/netstat"}));
    for (const std::string_view line : absl::StrSplit(text, '\n'))
      rows.push_back(absl::StrSplit(line, ' '));
    return std::stoull(rows.at(1).at(std::ranges::find(rows[0], "InOctets") - rows[0].begin()));
  }

  void Lose(const std::string& node, int one_in, const std::string& hook = "input") const {
    OutputOf(
        On(node,
           {"nft", absl::StrCat("add table ip loss; add chain ip loss in { type filter hook ", hook,
                                " priority 0; }; "
                                "add rule ip loss in udp dport 7401 numgen random mod ",
                                one_in, " == 0 drop")}));
  }

 private:
  static Arguments Command(const std::string& relays, const Arguments& size) {
    RequireRoot();
    const std::string file = WriteScratchFile(
        "fabric.yaml", OutputOf(Banyan(Arguments{"topology", "spine-leaf", "--spines=1",
                                                 "--host-rate=400Mbps", "--relays=" + relays} +
                                       size)));
    return Banyan({"lab", "shell", "--topology=" + file, "--forwarding=kernel", "--", "sh", "-c",
                   "echo up; exec sleep 1000"});
  }

  Process lab_;
  std::deque<Process> started_;
};

TEST_CASE("A pull is exact, and its payload reaches no switch's IP layer") {
  KernelLab lab;
  const Arguments switches = {"leaf0", "spine0", "leaf1"};
  const Json job = lab.Bench("pull");
  CHECK(job["regroupings"] == 0);
  for (const std::string& node : switches) CHECK(lab.IpInput(node) < kPulled / 50);
  CHECK(lab.IpInput("gpu3") > kPulled);
  CHECK_THAT(OutputOf(lab.On("ps0", Banyan({"status"}))), ContainsSubstring("replicated"));

  // The same counters do show a relay's copying.
  lab.Bench("pull", {"--transport=tcp"});
  for (const std::string& node : switches) CHECK(lab.IpInput(node) > kPulled);
}

TEST_CASE("Results are exact under loss") {
  // Without offload, each datagram is lost on its own.
  const auto [one_in, offload] = GENERATE(std::pair(1000, false), std::pair(100, false),
                                          std::pair(20, false), std::pair(20, true));
  CAPTURE(one_in, offload);
  KernelLab lab;
  if (!offload) {
    OutputOf(lab.On("ps0", {"sh", "-c",
                            "for link in $(ip -brief link | grep -o '^link[0-9]*'); do "
                            "ip link set $link gso_max_segs 1; done"}));
  }
  for (const char* node : {"gpu0", "gpu1", "gpu2", "gpu3"}) lab.Lose(node, one_in);
  const Json job = lab.Bench("step");
  CHECK(job["regroupings"] == 0);
  CHECK(KernelLab::Datagrams(job["workers"], "ps0", "unicast_repair_bytes") +
            KernelLab::Datagrams(job["workers"], "ps0", "multicast_repair_bytes") >
        kPulled / one_in / 4);
}

TEST_CASE("A worker behind a firewall moves to TCP, and the others stay on datagrams") {
  KernelLab lab;
  lab.Lose("gpu3", 1);
  const Json job = lab.Bench("allreduce");
  CHECK(job["regroupings"] == 1);
  CHECK(KernelLab::Datagrams(job["workers"], "gpu3", "received_bytes") == 0);
  CHECK(KernelLab::Datagrams(job["workers"], "gpu2", "received_bytes") >= kPulled);
}

TEST_CASE("A sender that may not send takes the blame itself") {
  KernelLab lab;
  lab.Lose("ps0", 1, "output");
  const Json job = lab.Bench("allreduce", {}, {"gpu0", "gpu1", "gpu2", "gpu3"});
  CHECK(job["regroupings"] == 1);
  for (const char* node : {"gpu0", "gpu1", "gpu2", "gpu3"})
    CHECK(KernelLab::Datagrams(job["workers"], node, "received_bytes") >= kPulled);
}

TEST_CASE("A tree mixes kernels, a relay that copies, and workers that forward") {
  KernelLab lab("none", {"--leaves=3"});
  lab.StartRelay("leaf0", "kernel");
  lab.StartRelay("spine0", "user");
  lab.StartRelay("leaf1", "kernel");
  const Json job = lab.Bench("step", {}, {"gpu0", "gpu1", "gpu2", "gpu3", "gpu4", "gpu5"});
  CHECK(job["regroupings"] == 0);
  for (const char* node : {"gpu0", "gpu1", "gpu2", "gpu3"})
    CHECK(KernelLab::Datagrams(job["workers"], node, "received_bytes") > 0);
  CHECK(KernelLab::Datagrams(lab.Status()["relays"], "spine0", "sent_bytes") > 0);
  // Their leaf has no relay, so one sends to the other, beside its own gradients.
  CHECK(KernelLab::Find(job["workers"], "gpu4")["sent_tensor_bytes"].get<uint64_t>() +
            KernelLab::Find(job["workers"], "gpu5")["sent_tensor_bytes"].get<uint64_t>() >
        2.5 * kPulled);
}

TEST_CASE("A tree of 23 switches is split at the spine") {
  KernelLab lab("all", {"--leaves=22", "--hosts-per-leaf=1"});
  Arguments hosts = {"ps0"};
  for (int host = 0; host < 22; ++host)
    hosts.push_back(absl::StrCat("gpu", absl::Dec(host, absl::kZeroPad2)));
  const Json job = lab.Bench("pull", {}, hosts);
  CHECK(job["regroupings"] == 0);
  CHECK(KernelLab::Datagrams(lab.Status()["relays"], "spine0", "sent_bytes") ==
        KernelLab::Datagrams(job["workers"], "ps0", "sent_bytes"));
  CHECK(lab.IpInput("leaf21") < kPulled / 50);
}

TEST_CASE("A relay's program goes when it exits, or when the next one starts") {
  KernelLab lab("none");
  const auto programs = [&] {
    return OutputOf(
        lab.On("leaf0", {"sh", "-c", "tc filter show dev lo ingress | grep -c banyan; :"}));
  };
  const auto end = [&](const std::string& signal) {
    OutputOf(lab.On("leaf0", {"sh", "-c", "kill -" + signal + " $(cat /dev/shm/relay)"}));
    REQUIRE(Eventually([&] { return lab.Status()["relays"].empty(); }));
  };
  lab.StartRelay("leaf0", "kernel");
  CHECK(programs() == "1\n");
  end("KILL");
  CHECK(programs() == "1\n");
  Process& second = lab.StartRelay("leaf0", "kernel");
  CHECK(programs() == "1\n");
  end("TERM");
  CHECK(second.Wait() == 0);
  CHECK(programs() == "0\n");
  lab.StartRelay("leaf0", "kernel");
  end("KILL");
  lab.StartRelay("leaf0", "user");
  CHECK(programs() == "0\n");
}

TEST_CASE("A relay that cannot load the program says why") {
  RequireRoot();
  Process weak(
      Arguments{"unshare", "--map-root-user", "--net"} + Banyan({"relay", "--forwarding=kernel"}),
      WithSystemTools());
  CHECK(weak.Wait() == 1);
  CHECK_THAT(weak.err(), ContainsSubstring("--forwarding kernel") && ContainsSubstring("CAP_BPF"));
  Process mistyped(Banyan({"relay", "--forwarding=xdp"}));
  CHECK(mistyped.Wait() == 2);
  CHECK_THAT(mistyped.err(), ContainsSubstring("user or kernel"));
}

}  // namespace
}  // namespace banyan::testing
