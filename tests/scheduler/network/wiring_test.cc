// Which cards a hop takes over TCP.
#include "scheduler/network/wiring.h"

#include <catch2/catch_test_macros.hpp>

#include "planning/topology/topology_file.h"
#include "scheduler/addressing.h"
#include "tests/scheduler/network/bench.h"

namespace banyan::scheduler {
namespace {

struct WiringBench : NetworkBench {
  WiringBench()
      : NetworkBench(planning::ParseTopology(R"(
switches: [left, right]
hosts: [a, b, single]
links: [{between: ["a,b", "left,right"], rate: 10G}, {between: [single, left], rate: 10G}])",
                                             "rails")
                         .value()) {
    wiring.SetFile(*fabric.topology());
  }

  // The first address is the one by which it reaches the scheduler.
  Peer& Join(const std::string& node, const std::vector<std::string>& ips, bool offered = true) {
    Peer& peer = *Add(node);
    if (node == "left" || node == "right") peer.registration.set_role(proto::ROLE_RELAY);
    proto::DataAddress& address = *peer.registration.mutable_address();
    address.set_host(ips.front());
    address.set_tcp_cards_offered(offered);
    for (const std::string& ip : ips) {
      proto::DataAddress::Card& card = *address.add_tcp_cards();
      card.set_ip(ip);
      card.set_prefix_bits(24);
      card.add_ports(1);
    }
    wiring.Add(peer);
    return peer;
  }

  std::string Rails(const Peer& parent, const Peer& child) const {
    const net::DialTarget target =
        ChooseHop(fabric, EndAt(parent, ""), EndAt(child, ""), net::TransportChoice::kAuto).value();
    std::string text;
    for (const net::Rail& rail : target.tcp_rails)
      absl::StrAppend(&text, " ", rail.from_ip, ">", rail.to_ip);
    return text;
  }

  Wiring wiring{members};
};

TEST_CASE("A host takes one card for each of its links, and leaves the management network out") {
  WiringBench bench;
  const Peer& a = bench.Join("a", {"9.0.0.1", "1.0.0.1", "2.0.0.1"});
  const Peer& b = bench.Join("b", {"9.0.0.2", "1.0.0.2", "2.0.0.2"});
  const Peer& single = bench.Join("single", {"1.0.0.3", "9.0.0.3"});
  CHECK(bench.Rails(a, b) == " 1.0.0.1>1.0.0.2 2.0.0.1>2.0.0.2");
  CHECK(bench.Rails(single, a) == " >1.0.0.1");
  CHECK(!bench.wiring.Note().has_value());
  REQUIRE(bench.fabric.SetLinkState("b", "left", planning::LinkState::kDrained).ok());
  CHECK(bench.Rails(a, b) == " 2.0.0.1>2.0.0.2");
}

TEST_CASE("A switch's relay shows which card leads to it, whatever the order") {
  WiringBench bench;
  const Peer& a = bench.Join("a", {"1.0.0.1", "2.0.0.1"}, false);
  CHECK(a.cards.front().leads_to == "left");
  const Peer& left = bench.Join("left", {"2.0.0.9"});
  CHECK(a.cards.front().leads_to == "right");
  CHECK(bench.Rails(left, a) == " >2.0.0.1");
}

TEST_CASE("Routed cards pair by their switches, and a host that lacks cards is named") {
  WiringBench bench;
  const Peer& a = bench.Join("a", {"1.0.0.1", "2.0.0.1"}, false);
  CHECK(bench.Rails(a, bench.Join("b", {"3.0.0.1", "4.0.0.1"}, false)) ==
        " 1.0.0.1>3.0.0.1 2.0.0.1>4.0.0.1");
  bench.Join("b", {"3.0.0.1"});
  CHECK(bench.wiring.Note().value_or("").starts_with("TCP has fewer cards on 'b' than"));
}

}  // namespace
}  // namespace banyan::scheduler
