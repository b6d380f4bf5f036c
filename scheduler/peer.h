// A Peer is one client of the scheduler, and a SchedulerOutlet is the way to reach it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "base/ids.h"
#include "net/control/job_options.h"
#include "net/control/messages.h"
#include "net/wire/tree_part.h"
#include "proto/control.pb.h"
#include "scheduler/backoff.h"

namespace banyan::scheduler {

// A WiredCard is a member's card for TCP, with the topology's node that it leads to, if known.
struct WiredCard {
  proto::DataAddress::Card card;
  std::string leads_to;
};

// Sessions and jobs share a Peer, so that an ended job still shows its members' last reports.
struct Peer {
  // A session ends once, as closed or as silent. After silence the process may still live.
  enum class Session { kOpen, kClosed, kSilent };
  // Declare and Detach lead to their states from any other. Undeclare leads from kDeclared back to
  // kJoined, and leaves a detached worker detached.
  enum class WorkerState { kJoined, kDeclared, kDetached };

  MemberId id{};
  std::string nonce;
  Session session = Session::kOpen;
  bool awaits_trace = false;  // The peer is a doctor, and a Probe has its id for a ticket.
  absl::Time heard_at;

  // An operator's role is unspecified. The node is the topology's name for the peer's node.
  proto::Registration registration;
  net::JobOptions options;  // Servers and relays have none of their own.
  proto::Report report;
  std::vector<WiredCard> cards;  // The list is empty where TCP takes only the peer's one address.
  uint64_t pings = 0;
  uint64_t reports = 0;
  absl::Duration round_trip = net::kUsualRoundTrip;  // The furthest child is this far away.
  // The keys name the jobs and feeds whose datagrams have lately failed here.
  std::map<std::string, Suspect> datagram_faults;

  // The following fields are for a member of a job.
  WorkerState worker_state = WorkerState::kJoined;
  std::optional<proto::Position> position;  // The member last reported this position.
  std::optional<absl::Time> draining_since;
  bool leaving = false;  // The worker has asked to leave, and will once the job has its last round.
  Suspect unreachable;   // Data has failed to reach the member, and the job can do without it.
  // A server that was made a standby is not tried again before this time.
  absl::Time standby_after = absl::InfinitePast();

  void Declare() { worker_state = WorkerState::kDeclared; }
  void Detach() { worker_state = WorkerState::kDetached; }
  void Undeclare() {
    if (declared()) worker_state = WorkerState::kJoined;
  }

  bool connected() const { return session == Session::kOpen; }
  bool declared() const { return worker_state == WorkerState::kDeclared; }
  bool detached() const { return worker_state == WorkerState::kDetached; }
  uint64_t identity() const { return registration.identity(); }
  Rank rank() const { return registration.rank(); }
  bool owes_report() const { return connected() && reports < pings; }
  proto::Role role() const { return registration.role(); }
  bool of_feed() const {
    return role() == proto::ROLE_PUBLISHER || role() == proto::ROLE_SUBSCRIBER;
  }
  const std::string& node() const { return registration.node(); }
  bool takes_datagrams(const std::string& job) const {
    const auto fault = datagram_faults.find(job);
    return fault == datagram_faults.end() || !fault->second.aside;
  }
};

using PeerPtr = std::shared_ptr<Peer>;
// MembersByNode lists the registered members of each node that has any, the oldest first.
using MembersByNode = std::map<std::string, std::vector<PeerPtr>, std::less<>>;

class SchedulerOutlet {
 public:
  // Neither Send nor Close calls back into the scheduler. A session that is gone ignores both.
  virtual void Send(MemberId peer, proto::SchedulerMessage message) = 0;
  // Ends the session after what has been sent.
  virtual void Close(MemberId peer) = 0;

  void SendAssembled(MemberId peer) {
    proto::SchedulerMessage message;
    message.mutable_assembled();
    Send(peer, std::move(message));
  }
  // Answers an operator's request.
  void SendOutcome(MemberId peer, const absl::Status& outcome) {
    proto::SchedulerMessage message;
    net::ToProto(outcome, *message.mutable_outcome());
    Send(peer, std::move(message));
  }

 protected:
  ~SchedulerOutlet() = default;
};

}  // namespace banyan::scheduler
