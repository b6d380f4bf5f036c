// The BPF program in a real kernel: frames go into a switch's ports, and others come out.
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sched.h>
#include <sys/socket.h>

#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "net/engine/engine.h"
#include "net/forwarding/kernel_plane.h"
#include "net/io/descriptor.h"
#include "tests/forwarding/support.h"
#include "tests/support/bare_relay.h"

namespace banyan::testing {
namespace {

constexpr int kHosts = 10;  // With so many, a bitmap has two bytes.
constexpr size_t kIpAt = ETH_HLEN;
constexpr size_t kUdpAt = kIpAt + 20;

std::string HostIp(int host) { return absl::StrCat("10.0.", host, ".2"); }

std::string Big16(size_t value) {
  return {static_cast<char>(value >> 8), static_cast<char>(value)};
}

std::string Mac(uint64_t value) { return Big16(value >> 32) + Big16(value >> 16) + Big16(value); }

std::string Ip(const std::string& text) {
  const in_addr_t address = inet_addr(text.c_str());
  return {reinterpret_cast<const char*>(&address), sizeof address};
}

struct UdpFrame {
  std::string payload;
  std::string from = HostIp(1);
  std::string to = "239.186.0.7";
  uint16_t port = kMulticastUdpPort;
  char ttl = 9;
  std::string macs = Mac(0x01005e3a0007) + Mac(0x020000000099);

  std::string Bytes() const {
    std::string ip = Big16(0x4500) + Big16(28 + payload.size()) + Big16(0) + Big16(0x4000) + ttl +
                     '\x11' + Big16(0) + Ip(from) + Ip(to);
    uint32_t sum = 0;
    for (size_t at = 0; at < ip.size(); at += 2)
      sum += static_cast<uint8_t>(ip[at]) << 8 | static_cast<uint8_t>(ip[at + 1]);
    ip.replace(10, 2, Big16(~(sum % 0xffff)));
    return macs + Big16(ETH_P_IP) + ip + Big16(9) + Big16(port) + Big16(8 + payload.size()) +
           Big16(0) + payload;
  }
};

// This thread is in the switch's namespace while it lives. Port N leads to host N.
class BareSwitch {
 public:
  BareSwitch() {
    RequireRoot();
    REQUIRE(unshare(CLONE_NEWNET) == 0);
    const net::Descriptor outside = *net::Descriptor::Open(kOwn);
    REQUIRE(unshare(CLONE_NEWNET) == 0);
    const net::Descriptor inside = *net::Descriptor::Open(kOwn);
    REQUIRE(net::WriteFile("/proc/sys/net/ipv4/conf/all/rp_filter", "0").ok());
    std::string ports = "link set lo up\n";
    std::string hosts;
    for (int host = 1; host <= kHosts; ++host) {
      absl::StrAppendFormat(
          &ports,
          "link add p%1$d index %4$d address 02:00:00:00:00:%1$02x up type veth peer h%1$d netns "
          "/proc/%2$d/fd/%3$d\naddress add 10.0.%1$d.1/24 dev p%1$d\n",
          host, getpid(), outside.get(), 100 + host);
      absl::StrAppendFormat(&hosts, "link set h%d up\n", host);
    }
    OutputOf({"ip", "-batch", WriteScratchFile("ports", ports)});
    REQUIRE(setns(outside.get(), CLONE_NEWNET) == 0);
    OutputOf({"ip", "-batch", WriteScratchFile("hosts", hosts)});
    for (int host = 1; host <= kHosts; ++host) {
      const int wire = wires_.emplace_back(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0)).get();
      const sockaddr_ll address{AF_PACKET, htons(ETH_P_IP),
                                static_cast<int>(if_nametoindex(absl::StrCat("h", host).c_str()))};
      REQUIRE(bind(wire, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
    }
    REQUIRE(setns(inside.get(), CLONE_NEWNET) == 0);
    // A port sends nothing until the kernel has noticed its carrier.
    REQUIRE(Eventually(
        [] { return OutputOf({"ip", "link"}).find("NO-CARRIER") == std::string::npos; }));
    plane = net::LoadKernelPlane().value();
    for (int host = 1; host <= kHosts; ++host)
      REQUIRE(std::cmp_equal(plane->WayTo(HostIp(host))->port, host));
  }
  ~BareSwitch() {
    plane.reset();
    setns(home_.get(), CLONE_NEWNET);
  }

  // The route has another switch's entry before its own.
  std::string Route(const std::vector<uint32_t>& ports, uint32_t in_port = 1) const {
    net::MulticastRoute route{
        {{static_cast<uint16_t>(plane->id() + 1), 1, {{15, net::IndexSet::Of(0)}}},
         {plane->id(), in_port}}};
    for (const uint32_t port : ports)
      route.switches[1].branches.push_back({port, net::IndexSet::Of(0)});
    return route.HeaderFor(net::IndexSet::Of(0));
  }

  void Put(const UdpFrame& frame, int host = 1) {
    const std::string bytes = frame.Bytes();
    REQUIRE(send(wires_[host - 1].get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  }

  // What the program counts the frame as.
  std::string Outcome(const UdpFrame& frame, int host = 1) {
    const auto before = plane->state().packets;
    Put(frame, host);
    REQUIRE(Eventually([&] { return plane->state().packets != before; }));
    return std::string(std::ranges::mismatch(before, plane->state().packets).in1->first);
  }

  // All that has come out, by host. It waits for `expected` frames.
  std::multimap<int, std::string> Copies(size_t expected) {
    std::multimap<int, std::string> copies;
    Eventually([&] {
      for (int host = 1; host <= kHosts; ++host) {
        for (std::string frame; !(frame = ReadNow(wires_[host - 1])).empty();) {
          if (frame[kIpAt + 9] == IPPROTO_UDP) copies.emplace(host, frame);
        }
      }
      return copies.size() >= expected;
    });
    return copies;
  }

  static std::string ReadNow(const net::Descriptor& socket) {
    std::string bytes(2000, '\0');
    bytes.resize(
        std::max<ssize_t>(recv(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT), 0));
    return bytes;
  }

  std::unique_ptr<net::ForwardingPlane> plane;

 private:
  static constexpr const char* kOwn = "/proc/thread-self/ns/net";

  const net::Descriptor home_ = *net::Descriptor::Open(kOwn);
  std::vector<net::Descriptor> wires_;
};

TEST_CASE_METHOD(BareSwitch, "A datagram leaves by the ports in its bitmap, as from a router") {
  const auto admission = plane->Admit(1, HostIp(1));
  UdpFrame frame{Route({2, 7, 10}) + "anything at all"};
  CHECK(Outcome(frame) == "replicated");
  std::multimap<int, std::string> expected;
  --frame.ttl;
  for (const int host : {2, 7, 10}) {
    frame.macs.back() = static_cast<char>(host);
    expected.emplace(host, frame.Bytes());
  }
  CHECK(Copies(3) == expected);
}

TEST_CASE_METHOD(BareSwitch, "What breaks a rule is dropped whole, and counted") {
  const std::string route = Route({2, 3});
  CHECK(Outcome({route}) == "not_admitted");
  auto admission = plane->Admit(1, HostIp(1)).value();
  CHECK(Outcome({route, HostIp(4)}) == "not_admitted");
  CHECK(Outcome({Route({2}, 4)}, 4) == "not_admitted");

  for (size_t size = 0; size < route.size(); ++size)
    CHECK(Outcome({route.substr(0, size)}) == "malformed");
  for (const auto& [at, value] : {std::pair(0, 0), {1, 2}, {2, 33}, {3, 0}, {3, 33}}) {
    std::string wrong = route + std::string(1200, '\0');
    wrong[at] = static_cast<char>(value);
    CHECK(Outcome({wrong}) == "malformed");
  }
  CHECK(Outcome({Route({2, kHosts + 1})}) == "absent_port");
  CHECK(Outcome({Route({2, 255})}) == "absent_port");

  // Each of these could otherwise go round.
  CHECK(Outcome({Route({2}, 3)}) == "off_route");
  CHECK(Outcome({Route({1, 2})}) == "off_route");
  CHECK(Outcome({Route({})}) == "off_route");
  CHECK(Outcome({.payload = route, .ttl = 1}) == "expired");

  CHECK(Outcome({Route({5})}) == "replicated");
  const auto copies = Copies(1);
  CHECK(copies.size() == 1);
  CHECK(copies.contains(5));
  admission.reset();
  CHECK(Outcome({route}) == "not_admitted");
}

TEST_CASE_METHOD(BareSwitch, "Other traffic is routed as if the program were not there") {
  REQUIRE(net::WriteFile("/proc/sys/net/ipv4/ip_forward", "1").ok());
  OutputOf({"ip", "neighbour", "add", HostIp(2), "lladdr", "02:00:00:00:00:99", "dev", "p2"});
  const auto admission = plane->Admit(1, HostIp(1));
  const auto before = plane->state().packets;
  UdpFrame frame{.payload = Route({3}), .to = HostIp(2)};
  frame.macs = Mac(0x020000000001) + Mac(0x020000000099);
  Put({.payload = Route({3}), .port = kMulticastUdpPort + 1});
  Put({.payload = Route({3}), .to = "239.187.0.7"});
  Put(frame);
  const auto copies = Copies(1);
  REQUIRE(copies.size() == 1);
  CHECK(copies.begin()->first == 2);
  CHECK(copies.begin()->second.substr(kUdpAt) == frame.Bytes().substr(kUdpAt));
  CHECK(plane->state().packets == before);
}

// A relay with no connections.
struct Unplugged final : net::Transport, net::DatagramNetwork {
  void Observe(Observer& /*observer*/) override {}
  net::ConnectionId Dial(const net::DialTarget& /*target*/, absl::Duration /*timeout*/) override {
    return {};
  }
  void Send(net::ConnectionId /*connection*/, net::Frame /*frame*/) override {}
  void Close(net::ConnectionId /*connection*/) override {}
  void Abort(net::ConnectionId /*connection*/) override {}
  absl::StatusOr<std::unique_ptr<Inlet>> Join(
      uint16_t /*group*/, const std::string& /*parent_ip*/,
      std::function<void(std::string_view)> /*take*/) override {
    return absl::InternalError("a switch that only replicates needs no socket");
  }
  absl::StatusOr<std::unique_ptr<Outlet>> Open(uint16_t /*group*/, const std::string& /*own_ip*/,
                                               const std::string& /*child_ip*/) override {
    return absl::InternalError("a switch that only replicates needs no socket");
  }
};

TEST_CASE_METHOD(BareSwitch, "The kernel holds as much for 1,000 trees as for one") {
  const net::ClusterKey key("token");
  Unplugged relay;
  memory::BufferPool pool;
  StrictObserver observer;
  const net::Engines engines({{relay, pool, {&relay, plane.get()}}}, nullptr, key, observer);
  net::Engine& engine = engines.home();
  BareRelay client(engine);
  for (uint32_t tree = 0; tree < 1000; ++tree) {
    net::TreePart part{.key = {{JobId{tree}}},
                       .label = "relay",
                       .parent_label = "shard",
                       .multicasts = {{net::ClusterKey::Nonce(), HostIp(1), HostIp(1)}},
                       .rate = Rate::Gbps(1),
                       .window_bytes = kMiB};
    std::vector<uint32_t> hosts = {2 + tree % 9};
    for (uint32_t bit = 0; bit < 9; ++bit) {
      if ((tree >> bit & 1) != 0 && 2 + bit != hosts[0]) hosts.push_back(2 + bit);
    }
    for (const uint32_t host : hosts)
      part.children.push_back({{HostIp(host) + ":1"}, "worker", net::IndexSet::Of(host), 1, 0});
    const std::string opening = net::SignTree(std::vector(1 + hosts.size(), part), key);
    engine.OnFrame(net::ConnectionId{1},
                   {{.type = net::FrameType::kOpen, .stream = tree}, {}, pool.Copy(opening)});
    engine.Poll(absl::UnixEpoch());
    Put({Route(hosts)});
    REQUIRE(Copies(hosts.size()).size() == hosts.size());
    REQUIRE(plane->state().admissions == 1);
    REQUIRE(plane->state().ports.size() == 1 + kHosts);
  }
  CHECK(engine.streams() > 2000);
  CHECK(client.closures.empty());
  engine.CloseAll(net::Closure::Done());
  engine.Poll(absl::UnixEpoch());
  CHECK(plane->state().admissions == 0);
}

TEST_CASE_METHOD(BareSwitch, "Ports take all multicast and batch it, while the relay runs") {
  const auto settings = [] {
    return OutputOf({"ip", "link", "show", "p3"}) + OutputOf({"ethtool", "--show-features", "p3"});
  };
  using Catch::Matchers::ContainsSubstring;
  CHECK_THAT(settings(),
             ContainsSubstring("ALLMULTI") && ContainsSubstring("rx-udp-gro-forwarding: on"));
  plane.reset();
  CHECK_THAT(settings(),
             !ContainsSubstring("ALLMULTI") && ContainsSubstring("rx-udp-gro-forwarding: off"));
}

TEST_CASE_METHOD(BareSwitch, "A new interface takes the number of a deleted one") {
  OutputOf({"ip", "-batch",
            WriteScratchFile("swap",
                             "link delete p4\nlink add fresh up type veth peer other\n"
                             "link set other up\naddress add 10.0.4.1/24 dev fresh\n")});
  CHECK(plane->WayTo(HostIp(4)).value().port == 4);
  CHECK(plane->state().ports.size() == kHosts + 1);
  CHECK(plane->state().ports[4] == "fresh");
}

TEST_CASE_METHOD(BareSwitch,
                 "A running relay's program is left alone, and so are others' filters") {
  const auto filters = [] { return OutputOf({"tc", "filter", "show", "dev", "p3", "ingress"}); };
  OutputOf(
      {"tc", "filter", "add", "dev", "p3", "ingress", "pref", "7", "bpf", "bytecode", "1,6 0 0 0"});
  CHECK(absl::IsAlreadyExists(net::LoadKernelPlane().status()));
  net::RemoveStaleKernelPlane();
  CHECK_THAT(filters(), Catch::Matchers::ContainsSubstring("banyan"));
  plane.reset();
  CHECK_THAT(filters(), !Catch::Matchers::ContainsSubstring("banyan") &&
                            Catch::Matchers::ContainsSubstring("pref 7"));
}

}  // namespace
}  // namespace banyan::testing
