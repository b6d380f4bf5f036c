// A JobRecord holds the state that the parts of a Job share.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "model/model.h"
#include "net/control/messages.h"
#include "scheduler/cluster.h"
#include "scheduler/job/roster.h"

namespace banyan::scheduler {

struct JobRecord {
  Cluster& cluster;
  const JobId id;
  const std::string name;
  const uint64_t author;  // The memberships that are made here have this author.
  Roster roster;
  std::optional<model::Model> model;
  proto::Membership membership;  // The latest membership has epoch 0 until there is one.
  uint64_t epoch = 0;            // The epoch rises with every halt and with every change of plan.
  uint64_t rounds = 0;           // All workers have completed this many rounds.
  bool seeded = false;           // The shards have had their initial values.
  // Members have brought a membership of this epoch from another author.
  uint64_t recalled_epoch = 0;
  uint64_t loaded_in = 0;  // See Membership.loaded_in.
  bool replaced = false;   // The job's servers are to serve another launch next.

  bool has_membership() const { return membership.epoch() > 0; }
  bool has_own_membership() const { return membership.author() == author; }
  void Log(std::string_view text) const {
    cluster.Log(absl::StrCat("job ", Quoted(name), ": ", text));
  }
  void Send(const Peer& peer, proto::SchedulerMessage message) const {
    cluster.outlet.Send(peer.id, std::move(message));
  }
  // Sends nothing where the assignment's holder is away.
  void Send(const proto::ShardAssignment& assignment, proto::SchedulerMessage message) const {
    if (const PeerPtr holder = roster.Holder(assignment)) Send(*holder, std::move(message));
  }
  void SendEnded(const Peer& peer, const absl::Status& cause) const {
    proto::SchedulerMessage message;
    message.mutable_ended()->set_job(static_cast<uint64_t>(id));
    message.mutable_ended()->set_replaced(replaced);
    net::ToProto(cause, *message.mutable_ended()->mutable_error());
    Send(peer, std::move(message));
  }
};

}  // namespace banyan::scheduler
