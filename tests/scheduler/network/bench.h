// A fabric with members that answer probes as the test tells them to.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "net/io/address.h"
#include "net/wire/tree_part.h"
#include "planning/topology/hostlist.h"
#include "scheduler/network/probers.h"

namespace banyan::scheduler {

inline constexpr JobId kJob{1};

struct NetworkBench : SchedulerOutlet {
  explicit NetworkBench(std::optional<planning::Topology> topology)
      : fabric(std::move(topology), absl::Hours(1), 1) {}
  virtual ~NetworkBench() = default;

  // A member's address is its node's name.
  PeerPtr Add(const std::string& node) {
    auto peer = std::make_shared<Peer>(Peer{.id = MemberId{peers.size() + 1}});
    peer->registration.set_node(node);
    peer->registration.set_role(proto::ROLE_WORKER);
    peer->registration.mutable_address()->set_host(node);
    members[node].push_back(peer);
    return peers.emplace_back(std::move(peer));
  }
  void AddAll(std::string_view hostlist) {
    const std::vector<std::string> nodes = planning::ExpandHostlist(hostlist).value();
    for (const std::string& node : nodes) Add(node);
  }

  void Send(MemberId peer, proto::SchedulerMessage message) override {
    orders.emplace_back(peer, message.probe());
  }
  void Close(MemberId /*peer*/) override {}

  // Every burst is ready at once, and ends when it is told to go.
  void AnswerOrders() {
    for (const auto& [id, order] : std::exchange(orders, {})) {
      const Peer& from = *peers[static_cast<size_t>(id) - 1];
      proto::Probed answer;
      answer.set_ticket(order.ticket());
      answer.set_ready(order.has_burst());
      if (order.has_burst()) {
        targets[id] = net::ParseHostPort(net::DecodeTarget(order.burst().target())->address)->host;
        ++bursts;
      }
      if (order.go()) answer.set_rate_bps(rate(from.node(), targets[id]).bits_per_second());
      for (const std::string& address : order.traces())
        answer.add_traces()->set_routers(routers(from.node(), net::ParseHostPort(address)->host));
      probers.OnAnswer(from, answer);
    }
  }

  // It does for a while what the scheduler's loop does.
  void RunFor(absl::Duration time, const std::function<void()>& poll) {
    for (const absl::Time end = now + time; now < end; now += absl::Milliseconds(50)) {
      AnswerOrders();
      probers.Poll(now);
      poll();
      fabric.Hold(probers.held(), now);
    }
  }

  bool IsGranted(RoundRequest request = {}) {
    fabric.Request(kJob, request, now);
    fabric.Poll(now);
    return fabric.Granted(kJob).has_value();
  }

  Fabric fabric;
  MembersByNode members;
  Probers probers{*this, fabric, members};
  absl::Time now = absl::UnixEpoch();
  std::function<Rate(const std::string&, const std::string&)> rate;
  std::function<uint32_t(const std::string&, const std::string&)> routers;
  int bursts = 0;
  std::vector<std::string> log;
  std::vector<PeerPtr> peers;
  std::vector<std::pair<MemberId, proto::Probe>> orders;
  std::map<MemberId, std::string> targets;
};

}  // namespace banyan::scheduler
