// The choice of cards, GIDs and rails, on made-up hosts. tests/rdma has the tests that need a card.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "net/rdma/ports.h"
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
    const auto chosen =
        net::ChoosePorts(net::SurveyPorts(interfaces, classes), options, interfaces);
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

TEST_CASE("An InfiniBand port goes by the address of its IPoIB interface") {
  Host host;
  host.AddPort("mlx5_0", "InfiniBand");
  host.AddGid(0, "fe80:0000:0000:0000:0c42:a103:0065:1f2e", "IB/RoCE v1");
  host.Write("net/eth0/address", "a1:03:00:65:1f:2e");
  CHECK_THAT(host.Choose(), ContainsSubstring("has no IPoIB address"));
  host.Write("net/ib0/address", "00:00:10:29:fe:80:00:00:00:00:00:00:0c:42:a1:03:00:65:1f:2e");
  CHECK(host.Choose() == "mlx5_0:1/0/10.3.0.5 ");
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
    card.add_ports(0);
  }
  return member;
}

std::string Hop(const proto::Registration& parent, const proto::Registration& child,
                net::TransportChoice transport = net::TransportChoice::kAuto) {
  const absl::StatusOr<net::DialTarget> target = scheduler::ChooseHop(
      scheduler::Fabric(std::nullopt, absl::Seconds(1), 0), {parent, "A"}, {child, "B"}, transport);
  if (!target.ok()) return std::string(target.status().message());
  std::string text = target->local_name + target->why_tcp;
  for (const net::Rail& rail : target->rails)
    absl::StrAppend(&text, " ", rail.from_ip, ">", rail.to_ip);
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
