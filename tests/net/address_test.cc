#include "net/io/address.h"

#include <catch2/catch_test_macros.hpp>

#include "absl/strings/str_cat.h"
#include "net/io/listen_options.h"

namespace banyan::net {
namespace {

TEST_CASE("Hosts and ports are read in every written form") {
  const auto read = [](std::string_view text) {
    const absl::StatusOr<HostPort> parsed = ParseHostPort(text);
    return parsed.ok() ? absl::StrCat(parsed->host, " ", parsed->port, " ", parsed->last_port)
                       : "refused";
  };
  CHECK(read("head:7400") == "head 7400 7400");
  CHECK(read("[fd00::1]:1-9") == "fd00::1 1 9");
  CHECK(read(":7400") == " 7400 7400");
  CHECK(read("head") == "head 0 0");
  for (const char* text :
       {"", "head:", "head:70000", "head:9-1", "fd00::1", "[fd00::1", "http://head:1"}) {
    CHECK(read(text) == "refused");
  }
  CHECK(JoinHostPort("fd00::1", 5) == "[fd00::1]:5");
}

TEST_CASE("A member listens as narrowly as its peers allow") {
  const std::vector<Interface> interfaces = {{"lo", "127.0.0.1"},
                                             {"docker0", "172.17.0.1"},
                                             {"br-0123456789ab", "172.18.0.1"},
                                             {"br-ex", "10.0.0.5"},
                                             {"ib0", "192.168.4.5"}};
  const auto choose = [&](const ListenOptions& options, const SchedulerRoute& route,
                          bool token = true) {
    const auto choice = ChooseListen(options, token, interfaces, route);
    if (!choice.ok()) return std::string("refused");
    return absl::StrCat((*choice)->bind.host, " as ", (*choice)->advertise.host,
                        (*choice)->host_only ? " or " + (*choice)->outside_host : "");
  };
  CHECK(choose({}, {"10.0.0.5", false}) == "10.0.0.5 as 10.0.0.5");
  CHECK(choose({}, {"10.0.0.5", false}, false) == "refused");
  CHECK(choose({}, {"127.0.0.1", true}) == "127.0.0.1 as 127.0.0.1 or 10.0.0.5");
  CHECK(choose({}, {"127.0.0.1", false}) == "0.0.0.0 as 127.0.0.1 or 10.0.0.5");
  CHECK(choose({}, {"127.0.0.1", false}, false) == "127.0.0.1 as 127.0.0.1 or 10.0.0.5");
  CHECK(choose({}, {"172.18.0.1", false}) == "0.0.0.0 as 172.18.0.1 or 10.0.0.5");
  CHECK(choose({.interface = "192.168.4.0/22"}, {"10.0.0.5", false}) ==
        "192.168.4.5 as 192.168.4.5");
  CHECK(choose({.listen = "0.0.0.0:1", .interface = "ib0"}, {"10.0.0.5", false}) ==
        "0.0.0.0 as 192.168.4.5");
  CHECK(choose({.advertise = "pod.example"}, {"10.0.0.5", false}) == "0.0.0.0 as pod.example");
  CHECK(choose({.advertise = "0.0.0.0"}, {"10.0.0.5", false}) == "refused");
}

TEST_CASE("Data takes the network that the site has named") {
  const std::vector<Interface> interfaces = {{"lo", "127.0.0.1"},
                                             {"docker0", "172.17.0.1"},
                                             {"eth0", "10.0.0.5", 24, Rate::Gbps(1)},
                                             {"eth1", "10.1.0.5", 24, Rate::Gbps(100)},
                                             {"eth10", "10.10.0.5", 24, Rate::Gbps(25)},
                                             {"eth1", "fd01::5", 64, Rate::Gbps(100)},
                                             {"ib0", "fd02::5"}};
  const auto choose = [&](const ListenOptions& options,
                          const SchedulerRoute& route = {"10.0.0.5", false}) {
    return ChooseListen(options, true, interfaces, route).value().value();
  };
  const auto ips = [&](const SiteNetwork& site) {
    const ListenChoice choice = choose({.site = site});
    CHECK(choice.bind.host == choice.advertise.host);
    std::string text;
    for (const Interface& card : choice.cards)
      absl::StrAppend(&text, text.empty() ? "" : " ", card.ip);
    return text;
  };
  for (const auto& [value, expected] :
       std::vector<std::pair<std::string, std::string>>{{"eth", "10.1.0.5"},
                                                        {"=eth10", "10.10.0.5"},
                                                        {"=eth", "10.0.0.5"},
                                                        {"eth0", "10.0.0.5"},
                                                        {"en,eth,bond", "10.1.0.5"},
                                                        {"eth10, eth1", "10.10.0.5 10.1.0.5"},
                                                        {"ib", "fd02::5"},
                                                        {"^docker,lo", "10.0.0.5"},
                                                        {"^eth0", "10.1.0.5"},
                                                        {"^=eth0,eth1", "10.10.0.5"},
                                                        {"lo", "10.0.0.5"},
                                                        {"docker0", "10.0.0.5"}}) {
    CAPTURE(value);
    CHECK(ips({{{"NCCL_SOCKET_IFNAME", value}}}) == expected);
  }
  CHECK(ips({{{"NCCL_SOCKET_IFNAME", "^lo"}, {"GLOO_SOCKET_IFNAME", "eth10"}}}) == "10.10.0.5");
  CHECK(ips({{{"NCCL_SOCKET_IFNAME", "eth1"}}, false}) == "fd01::5");

  const SiteNetwork site = {{{"DMLC_INTERFACE", "eth1"}}};
  CHECK(choose({.site = site}).chosen_by == "data takes eth1 (10.1.0.5), for DMLC_INTERFACE=eth1");
  CHECK(choose({.site = site}).faster.empty());
  CHECK(choose({.interface = "eth10", .site = site}).advertise.host == "10.10.0.5");
  CHECK(choose({.site = site}, {"127.0.0.1", true}).bind.host == "127.0.0.1");
  CHECK(choose({.site = site}, {"10.0.0.5", false, true}).cards.size() == 3);
  CHECK(choose({.listen = "0.0.0.0:1", .site = {{{"DMLC_INTERFACE", "ib0"}}}}).bind.host == "::");
  CHECK(choose({.site = {{{"DMLC_INTERFACE", "eth"}}}})
            .ignored.starts_with("DMLC_INTERFACE=eth matches no"));
  CHECK(choose({}).faster.ends_with("set BANYAN_INTERFACE=eth1"));
}

TEST_CASE("A member takes several cards where it is told to, or where the topology has rails") {
  const std::vector<Interface> interfaces = {{"lo", "127.0.0.1"},   {"docker0", "172.17.0.1"},
                                             {"eth2", "10.10.0.5"}, {"eth1", "10.9.0.5"},
                                             {"eth1", "10.9.0.6"},  {"eth3", "fd00::5"}};
  const auto cards = [&](const ListenOptions& options, bool rails, bool token = true) {
    const auto choice =
        ChooseListen(options, token, interfaces, SchedulerRoute{"10.10.0.5", false, rails});
    if (!choice.ok()) return std::string(choice.status().message());
    std::string text;
    for (const Interface& card : (*choice)->cards) absl::StrAppend(&text, card.ip, " ");
    return text;
  };
  CHECK(cards({}, false) == "10.10.0.5 ");
  CHECK(cards({}, true) == "10.9.0.5 10.10.0.5 ");
  CHECK(cards({.insecure = true}, true, false) == "10.10.0.5 ");
  CHECK(cards({.interface = "eth1"}, true) == "10.9.0.5 ");
  CHECK(cards({.interface = " eth2, 10.9.0.0/16,eth2,"}, false) == "10.10.0.5 10.9.0.5 ");
  CHECK(cards({.interface = "eth1,eth9"}, false)
            .starts_with("--interface: no interface matches 'eth9'"));
  CHECK(cards({.interface = ","}, false) == "--interface: it names no card");
  CHECK(cards({.interface = "eth1,lo"}, false) == "--interface names loopback beside other cards");
  CHECK(cards({.advertise = "pod", .interface = "eth1,eth2"}, false)
            .starts_with("--interface names several"));
}

}  // namespace
}  // namespace banyan::net
