// The choice of cards, GIDs and rails, on made-up hosts. tests/rdma has the tests that need a card.
#include <sched.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "net/rdma/locality.h"
#include "net/rdma/ports.h"
#include "net/rdma/queues.h"
#include "scheduler/addressing.h"
#include "tests/support/process.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Host {
  void Write(const std::string& path, const std::string& line) const {
    std::filesystem::create_directories((classes / path).parent_path());
    std::ofstream(classes / path) << line << '\n';
  }

  void AddPort(const std::string& device, const std::string& layer = "Ethernet",
               const std::string& rate = "200", const std::string& state = "4: ACTIVE") {
    port = "infiniband/" + device + "/ports/1/";
    Write(port + "link_layer", layer);
    Write(port + "rate", rate + " Gb/sec (4X HDR)");
    Write(port + "state", state);
  }

  // With no type, reading it fails, as it does for another container's entry.
  void AddGid(int index, const std::string& gid, const std::string& type = "RoCE v2") const {
    Write(absl::StrCat(port, "gids/", index), gid);
    const std::string path = absl::StrCat(port, "gid_attrs/types/", index);
    if (type.empty()) std::filesystem::create_directories(classes / path);
    if (!type.empty()) Write(path, type);
  }

  std::string Choose(const net::RdmaOptions& options = {}) const {
    const auto chosen = net::ChoosePorts(net::SurveyPorts(classes), options, interfaces);
    std::string text(chosen.status().message());
    for (const net::ChosenPort& each : chosen.value_or(std::vector<net::ChosenPort>())) {
      absl::StrAppend(&text, each.port.name(), "/", each.gid, "/", each.interface.ip, " ");
    }
    return text;
  }

  std::filesystem::path classes = ScratchPath("classes");
  std::string port;
  std::vector<net::Interface> interfaces = {{"eth0", "10.0.0.5"}, {"eth1", "10.1.0.5"},
                                            {"eth2", "10.2.0.5"}, {"eth1", "169.254.0.5"},
                                            {"ib0", "10.3.0.5"},  {"eth1", "fd00::5"}};
};

std::string Mapped(const std::string& groups) { return "0000:0000:0000:0000:0000:ffff:" + groups; }

TEST_CASE("The routable RoCE v2 GID is chosen, and entries that cannot be read are skipped") {
  Host host;
  host.AddPort("mlx5_0");
  host.AddGid(0, "fe80:0000:0000:0000:0000:0000:0000:0005", "IB/RoCE v1");
  host.AddGid(1, "fe80:0000:0000:0000:0000:0000:0000:0005");
  host.AddGid(2, "0000:0000:0000:0000:0000:0000:0000:0000", "");
  host.AddGid(3, Mapped("0a01:0005"), "");
  host.AddGid(4, Mapped("a9fe:0005"));
  host.AddGid(5, "garbage");
  host.AddGid(6, Mapped("0a01:0005"), "IB/RoCE v1");
  CHECK_THAT(host.Choose(), ContainsSubstring("mlx5_0:1 has no routable RoCE v2 GID"));
  host.AddGid(7, Mapped("0a09:0009"));
  CHECK_THAT(host.Choose(), ContainsSubstring("10.9.0.9, which no interface here has"));
  host.AddGid(8, "fd00:0000:0000:0000:0000:0000:0000:0005");
  CHECK(host.Choose() == "mlx5_0:1/8/fd00::5 ");
  host.AddGid(11, Mapped("0a01:0005"));
  CHECK(host.Choose() == "mlx5_0:1/11/10.1.0.5 ");
  CHECK(host.Choose({.gid = 8}) == "mlx5_0:1/8/fd00::5 ");
  CHECK_THAT(host.Choose({.gid = 6}), ContainsSubstring("at index 6"));
}

TEST_CASE("The fastest ports that work are chosen, unless others are named") {
  Host host;
  CHECK(host.Choose() == "this host has no RDMA device");
  host.AddPort("mlx5_3", "Ethernet", "400", "1: DOWN");
  CHECK_THAT(host.Choose(), ContainsSubstring("mlx5_3:1 is not active"));
  for (const int card : {0, 1, 2}) {
    host.AddPort(absl::StrCat("mlx5_", card), "Ethernet", card == 0 ? "25" : "200");
    host.AddGid(3, Mapped(absl::StrCat("0a0", card, ":0005")));
  }
  CHECK(host.Choose() == "mlx5_1:1/3/10.1.0.5 mlx5_2:1/3/10.2.0.5 ");
  CHECK(host.Choose({.devices = {"mlx5_2:1", "mlx5_0", "mlx5_2"}}) ==
        "mlx5_2:1/3/10.2.0.5 mlx5_0:1/3/10.0.0.5 ");
  CHECK_THAT(host.Choose({.devices = {"mlx5_1", "mlx5_3"}}), ContainsSubstring("not active"));
  CHECK_THAT(host.Choose({.devices = {"mlx5"}}), ContainsSubstring("this host has mlx5_0:1, "));
}

TEST_CASE("InfiniBand needs no IPoIB, and a faster port that goes unused has its remedy") {
  Host host;
  host.AddPort("mlx5_8", "Ethernet", "100");
  host.AddGid(3, Mapped("0a00:0005"));
  host.AddPort("mlx5_0", "InfiniBand", "400");
  host.AddGid(0, "fe80:0000:0000:0000:0000:0000:0000:0000", "IB/RoCE v1");
  const auto faster = [&](const net::RdmaOptions& options) {
    const std::vector<net::RdmaPort> ports = net::SurveyPorts(host.classes);
    return net::DescribeFasterPorts(
        ports, net::ChoosePorts(ports, options, host.interfaces).value(), options, host.interfaces);
  };
  CHECK_THAT(faster({}).at(0), ContainsSubstring("not one of 400 Gbit/s: mlx5_0:1 has no GID"));
  host.AddGid(0, "fe80:0000:0000:0000:0c42:a103:0065:1f2e", "IB/RoCE v1");
  host.Write(host.port + "pkeys/0", "0x7fff");
  host.Write(host.port + "pkeys/1", "0x8005");
  CHECK(host.Choose() == "mlx5_0:1/0/fe80::c42:a103:65:1f2e ");
  CHECK(net::SurveyPorts(host.classes).front().partition == 1);
  CHECK(faster({}).empty());
  CHECK_THAT(faster({.devices = {"mlx5_8"}}).at(0), ContainsSubstring("name mlx5_0:1 in"));
}

TEST_CASE("Packets find a peer by its LID, and by its GID where either end needs that") {
  const net::ChosenPort port{{.number = 2}, 3};
  const net::QueuesAddress plain{.gid = {9}, .lid = 7};
  const ibv_ah_attr local = net::WayBetween(port, {}, plain, 106);
  CHECK((local.dlid == 7 && local.port_num == 2 && local.is_global == 0));
  const ibv_ah_attr global = net::WayBetween(port, {.needs_gid = 1}, plain, 106);
  CHECK((global.is_global == 1 && global.grh.dgid.raw[0] == 9 && global.grh.sgid_index == 3 &&
         global.grh.traffic_class == 106));
}

// It has two sockets. Under each are four PCIe switches, with a GPU and an InfiniBand card each,
// and the first also has a slower Ethernet card. The cards' names are not in the order of the bus.
struct EightGpuHost : Host {
  EightGpuHost() {
    classes = root / "sys/class";
    Write("../devices/system/cpu/online", "0-3");
    for (int cpu = 0; cpu < 4; ++cpu) {
      const std::string folder = absl::StrCat("../devices/system/cpu/cpu", cpu, "/topology/");
      Write(folder + "core_cpus", absl::StrCat(1 << cpu));
      Write(folder + "package_cpus", MaskOf(cpu / 2));
      Write(folder + "physical_package_id", absl::StrCat(cpu / 2));
    }
    for (const int node : {0, 1})
      Write(absl::StrCat("../devices/system/node/node", node, "/cpumap"), MaskOf(node));
    for (int gpu = 0; gpu < 8; ++gpu) {
      const int bus = BusOf(gpu);
      AddDevice(bus, 0, kBridge, bus + 1, bus + 4);
      AddDevice(bus + 1, 0, kBridge, bus + 2, bus + 4);
      AddDevice(bus + 2, 0, kBridge, bus + 3, bus + 3);
      AddDevice(bus + 2, 1, kBridge, bus + 4, bus + 4);
      AddDevice(bus + 3, 0, 0x0302);
      AddCard(absl::StrCat("mlx5_", 7 - gpu), bus + 4, "InfiniBand", "400");
      AddGid(0, absl::StrCat("fe80::", gpu + 1), "IB/RoCE v1");
    }
    AddCard("mlx5_8", 5, "Ethernet", "100");
    AddGid(3, Mapped("0a00:0005"));
    setenv("HWLOC_FSROOT", root.c_str(), 1);
  }
  ~EightGpuHost() { unsetenv("HWLOC_FSROOT"); }

  static constexpr int kBridge = 0x0604;
  static std::string MaskOf(int socket) { return socket == 0 ? "3" : "c"; }
  static int BusOf(int gpu) { return 0x17 + 0x10 * (gpu % 4) + 0x80 * (gpu / 4); }
  static std::string AddressOf(int bus, int slot = 0) {
    return absl::StrFormat("0000:%02x:%02x.0", bus, slot);
  }

  void AddDevice(int bus, int slot, int kind, int first_below = 0, int last_below = 0) const {
    const std::string folder = "../bus/pci/devices/" + AddressOf(bus, slot) + "/";
    std::string config(64, '\0');
    config[0x0a] = static_cast<char>(kind);
    config[0x0b] = static_cast<char>(kind >> 8);
    config[0x0e] = kind == kBridge ? 1 : 0;
    config[0x18] = static_cast<char>(bus);
    config[0x19] = static_cast<char>(first_below);
    config[0x1a] = static_cast<char>(last_below);
    Write(folder + "config", config);
    Write(folder + "class", absl::StrFormat("0x%04x00", kind));
    Write(folder + "local_cpus", MaskOf(bus / 0x80));
  }

  void AddCard(const std::string& name, int bus, const std::string& layer,
               const std::string& rate) {
    AddDevice(bus, 0, 0x0207);
    AddPort(name, layer, rate);
    std::filesystem::create_symlink("../../../bus/pci/devices/" + AddressOf(bus),
                                    classes / "infiniband" / name / "device");
  }

  std::filesystem::path root = ScratchPath("root");
};

TEST_CASE("Each of eight GPUs has the card under its own switch, and its socket's processors") {
  const EightGpuHost host;
  const std::vector<net::ChosenPort> chosen =
      net::ChoosePorts(net::SurveyPorts(host.classes), {}, host.interfaces).value();
  REQUIRE(chosen.size() == 8);
  std::vector<net::RdmaPort> ports;
  for (const net::ChosenPort& each : chosen) {
    CHECK((each.slot == ports.size() && each.slots == 8));
    ports.push_back(each.port);
  }
  const auto near = [&](int gpu) {
    return net::Locality::Of(EightGpuHost::AddressOf(EightGpuHost::BusOf(gpu) + 3), ports);
  };
  for (int gpu = 0; gpu < 8; ++gpu) {
    CAPTURE(gpu);
    const net::Locality found = near(gpu);
    CHECK(found.ports == Arguments{absl::StrCat("mlx5_", 7 - gpu, ":1")});
    CHECK(found.numa_node == gpu / 4);
    CHECK(found.processors == std::vector{gpu / 4 * 2, gpu / 4 * 2 + 1});
  }
  net::Locality both = near(0);
  both.Merge(near(7));
  CHECK((both.ports.size() == 2 && !both.numa_node));
  // A GPU whose own card is down takes those of its socket.
  ports.erase(ports.begin());
  CHECK(near(0).ports == Arguments{"mlx5_6:1", "mlx5_5:1", "mlx5_4:1"});
  CHECK(!near(0).across_sockets);
  ports.erase(ports.begin(), ports.begin() + 3);
  CHECK((near(0).across_sockets && near(0).ports.empty() && !near(4).across_sockets));
  CHECK(net::Locality::Of("0000:ee:00.0", ports).ports.empty());
}

TEST_CASE("One faster port does not displace eight rails, and gets a warning") {
  EightGpuHost host;
  host.Write(host.port + "rate", "800 Gb/sec");
  const std::vector<net::RdmaPort> ports = net::SurveyPorts(host.classes);
  const std::vector<net::ChosenPort> chosen = net::ChoosePorts(ports, {}, host.interfaces).value();
  CHECK(chosen.size() == 8);
  CHECK_THAT(net::DescribeFasterPorts(ports, chosen, {}, host.interfaces).at(0),
             ContainsSubstring("name mlx5_8:1 in --rdma-devices"));
}

TEST_CASE("A virtual function has the slot of its card, among other pods' functions") {
  EightGpuHost host;
  for (const int function : {0, 1, 2}) {
    const int bus = 0xe0 + function;
    host.AddCard(absl::StrCat("vf", function), bus, "InfiniBand", "400");
    std::filesystem::create_symlink(
        "../" + EightGpuHost::AddressOf(EightGpuHost::BusOf(5) + 4),
        host.root / "sys/bus/pci/devices" / EightGpuHost::AddressOf(bus) / "physfn");
  }
  host.AddGid(0, "fe80::99", "IB/RoCE v1");
  const net::ChosenPort last =
      net::ChoosePorts(net::SurveyPorts(host.classes), {}, host.interfaces).value().back();
  CHECK((last.port.device == "vf2" && last.slot == 5 && last.slots == 8));
}

TEST_CASE("A thread keeps to its GPU's processors, unless the process may use none of them") {
  const auto allowed_near = [](std::vector<int> processors) {
    cpu_set_t allowed;
    std::thread([&] {
      net::Locality{.processors = std::move(processors)}.BindThread();
      sched_getaffinity(0, sizeof allowed, &allowed);
    }).join();
    return CPU_COUNT(&allowed);
  };
  CHECK(allowed_near({sched_getcpu(), 1000}) == 1);
  CHECK(allowed_near({1000}) == allowed_near({}));
}

proto::Registration MemberWith(const std::string& node, const Arguments& cards) {
  proto::Registration member;
  member.set_node(node);
  proto::DataAddress& address = *member.mutable_address();
  address.set_host(node);
  address.add_local_names("local");
  address.set_why_no_cards("it has none");
  for (const std::string& ip : cards) {
    proto::DataAddress::Card& card = *address.add_cards();
    card.set_ip(ip);
    card.set_prefix_bits(24);
    card.set_name(ip);
    card.set_slot(address.cards_size() - 1);
    card.set_slots(cards.size());
  }
  return member;
}

std::string Hop(const proto::Registration& parent, const proto::Registration& child,
                net::TransportChoice transport = net::TransportChoice::kAuto) {
  const absl::StatusOr<net::DialTarget> target = scheduler::ChooseHop(
      scheduler::Fabric(std::nullopt, absl::Seconds(1), 0), {parent, "A"}, {child, "B"}, transport);
  if (!target.ok()) return std::string(target.status().message());
  std::string text = target->local_name + target->why_tcp;
  for (const net::RdmaRail& rail : target->rails)
    absl::StrAppend(&text, " ", rail.from, ">", rail.to);
  for (const net::RdmaRail& rail : target->spare_rails)
    absl::StrAppend(&text, " or ", rail.from, ">", rail.to);
  return text;
}

TEST_CASE("Cards are paired by subnet, or else by order, and none that fits is left out") {
  const proto::Registration two = MemberWith("a", {"1.0.0.1", "2.0.0.1"});
  CHECK(Hop(two, MemberWith("b", {"2.0.0.2", "1.0.0.2"})) == " 1.0.0.1>1.0.0.2 2.0.0.1>2.0.0.2");
  CHECK(Hop(two, MemberWith("b", {"3.0.0.2", "4.0.0.2"})) == " 1.0.0.1>3.0.0.2 2.0.0.1>4.0.0.2");
  CHECK(Hop(two, MemberWith("b", {"2.0.0.2", "4.0.0.2"})) == " 2.0.0.1>2.0.0.2");
  CHECK(Hop(two, MemberWith("b", {"3.0.0.2"})) == " 1.0.0.1>3.0.0.2 2.0.0.1>3.0.0.2");
  CHECK(Hop(MemberWith("a", {"1.0.0.1", "1.0.0.2"}),
            MemberWith("b", {"1.0.0.3", "1.0.0.4", "1.0.0.5", "1.0.0.6"})) ==
        " 1.0.0.1>1.0.0.3 1.0.0.2>1.0.0.4 1.0.0.1>1.0.0.5 1.0.0.2>1.0.0.6");
}

// Host N has a card for the front end, in a subnet with the others, and three rails of /31.
proto::Registration RailHost(int number, bool rails_meet, const Arguments& near = {}) {
  proto::Registration host =
      MemberWith(absl::StrCat("h", number), {absl::StrCat("10.0.0.", number)});
  proto::DataAddress& address = *host.mutable_address();
  address.mutable_cards(0)->set_name("front");
  for (int rail = 1; rail <= 3; ++rail) {
    proto::DataAddress::Card& card = *address.add_cards();
    card.set_name(absl::StrCat("r", rail));
    card.set_ip(absl::StrCat("11.", rail, ".0.", 2 * number));
    card.set_prefix_bits(31);
    card.set_slot(rail);
    card.add_routes(rails_meet ? "11.0.0.0/8" : absl::StrCat("11.", rail, ".0.0/16"));
  }
  for (proto::DataAddress::Card& card : *address.mutable_cards()) card.set_slots(4);
  address.mutable_near_cards()->mutable_names()->Assign(near.begin(), near.end());
  return host;
}

TEST_CASE("Rails pair by what they reach, and stay straight when a port is down") {
  for (const bool meet : {false, true}) {
    proto::Registration a = RailHost(1, meet);
    proto::Registration b = RailHost(2, meet);
    CHECK(Hop(a, b) == " front>front r1>r1 r2>r2 r3>r3");
    a.mutable_address()->mutable_cards()->DeleteSubrange(1, 1);
    b.mutable_address()->mutable_cards()->DeleteSubrange(2, 1);
    CHECK(Hop(a, b) == " front>front r3>r3");
  }
}

TEST_CASE("Hops take the cards that are nearest their ends' GPUs") {
  CHECK(Hop(RailHost(1, true), RailHost(2, true, {"r2"})) == " r2>r2 or r1>r2 or r3>r2");
  CHECK(Hop(RailHost(1, true, {"r3"}), RailHost(2, true)) == " r3>r3 or r3>r1 or r3>r2");
  CHECK(Hop(RailHost(1, false, {"r3"}), RailHost(2, false, {"r3"})) ==
        " r3>r3 or front>front or r1>r1 or r2>r2");
  CHECK(Hop(RailHost(1, true, {"r1"}), RailHost(2, true, {"r2"})) == " r1>r2 or r2>r2");
  CHECK(Hop(RailHost(1, false, {"r1"}), RailHost(2, false, {"r2"})) == " r2>r2");
}

TEST_CASE("A hop that cannot use RDMA says why, and fails where RDMA is required") {
  const proto::Registration with = MemberWith("a", {"1.0.0.1"});
  const proto::Registration without = MemberWith("b", {});
  CHECK(Hop(with, without) == "B has no RDMA: it has none");
  CHECK(Hop(MemberWith("a", {}), without).empty());
  CHECK(Hop(without, with, net::TransportChoice::kRdma) ==
        "--transport rdma: A has no RDMA: it has none");
  CHECK_THAT(Hop(with, MemberWith("b", {"fd00::2"})), ContainsSubstring("do not match"));
  proto::Registration infiniband = MemberWith("b", {"1.0.0.2"});
  infiniband.mutable_address()->mutable_cards(0)->set_infiniband(true);
  CHECK_THAT(Hop(with, infiniband), ContainsSubstring("do not match"));

  CHECK(Hop(with, with) == "local 1.0.0.1>1.0.0.1");
  CHECK(Hop(with, with, net::TransportChoice::kRdma) == " 1.0.0.1>1.0.0.1");
  CHECK(Hop(with, with, net::TransportChoice::kTcp).empty());
}

}  // namespace
}  // namespace banyan::testing
