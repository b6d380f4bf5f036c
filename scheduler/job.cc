#include "scheduler/job.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "model/chunk_schedule.h"
#include "model/model_proto.h"
#include "net/control/messages.h"
#include "net/control/registration.h"
#include "net/io/address.h"
#include "scheduler/plan_signer.h"

namespace banyan {

absl::Status Job::Add(const PeerPtr& peer) {
  if (peer->role() == proto::ROLE_SHARD) {
    roster_.AddShard(peer);
  } else {
    BANYAN_RETURN_IF_ERROR(roster_.AddWorker(peer));
  }
  if (stage_ != Stage::kJoining || !roster_.Assemble()) return absl::OkStatus();
  stage_ = Stage::kDeclaring;
  proto::SchedulerMessage message;
  message.mutable_assembled();
  for (const auto& [rank, worker] : roster_.workers()) cluster_.outlet.Send(worker->id, message);
  return absl::OkStatus();
}

void Job::OnMessage(const Peer& from, const proto::ClientMessage& message, absl::Time now) {
  if (outcome_) return;
  const bool worker = from.role() == proto::ROLE_WORKER && stage_ != Stage::kJoining;
  if (message.has_failure()) {
    End(absl::AbortedError(message.failure().message()));
  } else if (worker && message.has_declaration() && stage_ == Stage::kDeclaring) {
    const absl::Status status = OnDeclaration(from.registration.rank(), message.declaration());
    if (!status.ok()) End(status);
  } else if (worker && message.has_leave()) {
    leaving_[from.registration.rank()] = message.leave().rounds();
    DismissLeavers();
  } else if (stage_ == Stage::kRunning && &from == roster_.shards().front().get()) {
    OnLeadMessage(message, now);
  }
}

absl::Status Job::OnDeclaration(Rank rank, const proto::Model& declaration) {
  BANYAN_ASSIGN_OR_RETURN(Model model, FromProto(declaration));
  if (!first_declaration_) first_declaration_.emplace(rank, model);
  BANYAN_RETURN_IF_ERROR(
      CompareDeclarations(first_declaration_->first, first_declaration_->second, rank, model));
  declared_.Add(IndexSet::Of(rank));
  BANYAN_RETURN_IF_ERROR(CheckNobodyLeft());
  if (declared_.size() < roster_.options().workers()) return absl::OkStatus();
  first_declaration_.reset();
  return Start(model, declaration);
}

absl::Status Job::Start(const Model& model, const proto::Model& declaration) {
  const proto::JobOptions& options = roster_.options();
  if (options.chunk_bytes() != 0 && model.bytes() / options.chunk_bytes() > kMaxChunks) {
    return Invalid("--chunk-size would cut the model into more than ", kMaxChunks, " chunks");
  }
  JobShape shape{.name = name_,
                 .combine = Combines(options),
                 .model_bytes = model.bytes(),
                 .min_rate = Rate::BitsPerSecond(options.min_rate_bps()),
                 .weight = options.weight()};
  BANYAN_ASSIGN_OR_RETURN(shape.routing, ParseRouting(options.routing()));
  for (const auto& [rank, worker] : roster_.workers()) shape.worker_nodes.push_back(worker->node());
  for (uint32_t shard = 0; shard < options.shards(); ++shard) {
    shape.shard_nodes.push_back(roster_.shards()[shard]->node());
  }
  BANYAN_RETURN_IF_ERROR(cluster_.fabric.AddJob(id_, std::move(shape)));
  stage_ = Stage::kRunning;
  lanes_ = model.lanes();

  proto::SchedulerMessage message;
  proto::Start& start = *message.mutable_start();
  start.set_job(static_cast<uint64_t>(id_));
  *start.mutable_options() = options;
  for (const double share : cluster_.fabric.plan(id_).shares) start.add_shares(share);
  for (const auto& [rank, worker] : roster_.workers()) cluster_.outlet.Send(worker->id, message);
  *start.mutable_model() = declaration;
  for (uint32_t shard = 0; shard < options.shards(); ++shard) {
    start.set_shard(shard);
    cluster_.outlet.Send(roster_.shards()[shard]->id, message);
  }
  return PublishPlan();
}

absl::Status Job::PublishPlan() {
  const JobPlan& plan = cluster_.fabric.plan(id_);
  if (plan.epoch == epoch_) return absl::OkStatus();
  epoch_ = plan.epoch;
  relays_.clear();
  trees_.clear();
  for (uint32_t shard = 0; shard < plan.trees.size(); ++shard) {
    for (const JobTree& tree : plan.trees[shard]) {
      proto::Status::Tree& summary = trees_.emplace_back();
      summary.set_shard(shard);
      summary.set_rate_bps(cluster_.paced ? tree.rate.bits_per_second() : 0);
      summary.set_depth(Depth(tree));
      for (const TreeVertex& vertex : tree.vertices) {
        if (vertex.role != TreeVertex::Role::kRelay) continue;
        const auto relay = cluster_.relays.find(vertex.node);
        if (relay == cluster_.relays.end()) {
          return absl::UnavailableError(absl::StrCat(Label(vertex), " has gone"));
        }
        summary.add_relays(vertex.node);
        relays_[relay->second->id] = relay->second;
      }
    }
  }

  const PlanSettings settings{.job = id_,
                              .attempt = roster_.terms().attempt(),
                              .paced = cluster_.paced,
                              .timeout = absl::Milliseconds(roster_.terms().timeout_ms()),
                              .options = roster_.options(),
                              .lanes = lanes_,
                              .window_bytes = cluster_.window_bytes};
  const auto peer_at = [&](const TreeVertex& vertex) -> const Peer& {
    if (vertex.role == TreeVertex::Role::kRelay) return *cluster_.relays.at(vertex.node);
    return vertex.role == TreeVertex::Role::kShard ? *roster_.shards()[vertex.index]
                                                   : *roster_.workers().at(vertex.index);
  };
  BANYAN_ASSIGN_OR_RETURN(std::vector<proto::Plan> plans,
                          SignPlan(plan, settings, cluster_.key, peer_at));
  for (uint32_t shard = 0; shard < plans.size(); ++shard) {
    proto::SchedulerMessage message;
    *message.mutable_plan() = std::move(plans[shard]);
    cluster_.outlet.Send(roster_.shards()[shard]->id, std::move(message));
  }
  return absl::OkStatus();
}

void Job::OnLeadMessage(const proto::ClientMessage& message, absl::Time now) {
  if (message.has_reserve() && left_.empty()) {
    request_ = message.reserve();
    cluster_.fabric.Request(
        id_,
        {.upward = request_.upward(), .widen = request_.widen(), .averages = request_.averages()},
        now);
  } else if (message.has_renew()) {
    cluster_.fabric.Renew(id_, now);
  } else if (message.has_release()) {
    cluster_.fabric.Release(id_, now);
    waiting_reason_.clear();
    rounds_ = message.release().rounds();
    DismissLeavers();
  }
}

void Job::OnAdmission(const Admission& admission) {
  if (outcome_) return;
  if (!admission.error.ok()) return End(admission.error);
  waiting_reason_ = admission.reason;
  // A new plan would lead to the worker that has left.
  if (!admission.share || !left_.empty()) return;
  // Where no worker has asked for the round, some may be on their way out.
  if (request_.early() && cluster_.fabric.plan(id_).epoch != epoch_) return;
  // A round on a link that has just been closed runs to its end.
  if (*admission.share <= 0) return;
  if (absl::Status status = PublishPlan(); !status.ok()) return End(status);
  proto::SchedulerMessage message;
  proto::Grant& grant = *message.mutable_grant();
  grant.set_request(request_.request());
  grant.set_share(*admission.share);
  grant.set_lease_ms(absl::ToInt64Milliseconds(cluster_.lease));
  cluster_.outlet.Send(roster_.shards().front()->id, std::move(message));
}

// A worker forwards for others, so it may go only when they too have all of its last round.
void Job::DismissLeavers() {
  for (auto leaver = leaving_.begin(); leaver != leaving_.end();) {
    if (leaver->second > rounds_) {
      ++leaver;
      continue;
    }
    left_.Add(IndexSet::Of(leaver->first));
    SendEnded(*roster_.workers().at(leaver->first), absl::OkStatus());
    leaver = leaving_.erase(leaver);
  }
  if (left_.size() == roster_.options().workers()) return End(absl::OkStatus());
  if (stage_ == Stage::kDeclaring && !declared_.empty()) {
    if (absl::Status status = CheckNobodyLeft(); !status.ok()) End(status);
  }
}

absl::Status Job::CheckNobodyLeft() const {
  if (left_.empty()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(roster_.Describe(left_), " left the job after ",
                                         Counted(rounds_, "round"), ", while others went on"));
}

void Job::OnStall(const Peer& waiter, const proto::Stall& stall) {
  if (outcome_) return;
  std::string wait;
  std::string cause;
  if (stage_ == Stage::kJoining) {
    wait = "the join";
    cause = roster_.DescribeMissing();
  } else if (stage_ == Stage::kDeclaring) {
    wait = "the declaration";
    cause = roster_.Describe(IndexSet::Range(0, roster_.options().workers()).Without(declared_)) +
            " did not declare";
  } else {
    wait = stall.wait() == proto::Stall::WAIT_ROUND ? absl::StrCat("round ", stall.number())
                                                    : "a barrier";
    cause = waiting_reason_.empty() ? roster_.DescribeStall(stall, waiter)
                                    : "it is waiting for bandwidth: " + waiting_reason_;
  }
  for (const auto& [id, relay] : relays_) {
    if (relay->owes_report()) cause = "relay " + relay->node() + " has stopped answering";
  }
  if (cause.empty()) {
    cause = stall.detail().empty() ? "every member answers, but no data reaches this worker"
                                   : stall.detail();
  }
  End(absl::DeadlineExceededError(
      absl::StrCat(wait, " timed out after ",
                   absl::FormatDuration(absl::Milliseconds(waiter.registration.timeout_ms())),
                   " at rank ", waiter.registration.rank(), ": ", cause)));
}

void Job::OnLost(const Peer& peer, std::string_view how) {
  if (outcome_) return;
  TreeVertex vertex{.index = peer.registration.rank(), .node = peer.node()};
  if (peer.role() == proto::ROLE_RELAY) {
    if (!relays_.contains(peer.id)) return;
    vertex.role = TreeVertex::Role::kRelay;
  } else if (stage_ == Stage::kJoining) {
    return roster_.Remove(peer);
  } else if (peer.role() == proto::ROLE_SHARD) {
    const std::optional<uint32_t> shard = roster_.ShardNumber(peer);
    if (!shard) return roster_.Remove(peer);
    vertex = {TreeVertex::Role::kShard, *shard, peer.node()};
  } else if (left_.Contains(vertex.index)) {
    return;
  }
  End(absl::UnavailableError(absl::StrCat(Label(vertex), " ", how)));
}

std::vector<PeerPtr> Job::TakeIdleShards() {
  std::vector<PeerPtr> idle = roster_.shards();
  std::erase_if(idle, [&](const PeerPtr& shard) {
    return stage_ != Stage::kJoining && roster_.ShardNumber(*shard).has_value();
  });
  for (const PeerPtr& shard : idle) roster_.Remove(*shard);
  return idle;
}

void Job::End(const absl::Status& cause) {
  if (outcome_) return;
  // A departure breaks hops and stalls waits, so it is the cause of whatever follows it.
  const absl::Status root = cause.ok() || left_.empty() ? cause : CheckNobodyLeft();
  // Members would take these codes for their own bad usage, and for a departure.
  const bool reserved = absl::IsInvalidArgument(root) || absl::IsCancelled(root);
  const absl::Status verdict = WithContext(reserved ? absl::AbortedError(root.message()) : root,
                                           absl::StrCat("job ", Quoted(name_), " failed"));
  outcome_ = verdict;
  cluster_.fabric.RemoveJob(id_);
  first_declaration_.reset();
  for (const PeerPtr& member : roster_.All()) SendEnded(*member, verdict);
  // All of them, since one may still hold a tree of an earlier plan.
  for (const auto& [node, relay] : cluster_.relays) SendEnded(*relay, verdict);
  relays_.clear();
}

void Job::SendEnded(const Peer& peer, const absl::Status& cause) const {
  proto::SchedulerMessage message;
  message.mutable_ended()->set_job(static_cast<uint64_t>(id_));
  ToProto(cause, *message.mutable_ended()->mutable_error());
  cluster_.outlet.Send(peer.id, std::move(message));
}

void Job::Describe(proto::Status::Job& out) const {
  out.set_name(name_);
  out.set_attempt(roster_.terms().attempt());
  *out.mutable_options() = roster_.options();
  out.set_epoch(epoch_);
  out.set_rounds(rounds_);
  if (outcome_) {
    out.set_state(outcome_->ok() ? "finished" : "failed");
    out.set_detail(outcome_->message());
  } else if (stage_ == Stage::kRunning) {
    out.set_state(waiting_reason_.empty() ? "running" : "waiting");
    out.set_detail(waiting_reason_);
    if (cluster_.paced) {
      out.set_granted_bps(cluster_.fabric.Granted(id_).value_or(Rate()).bits_per_second());
    }
  } else {
    out.set_state(stage_ == Stage::kJoining ? "joining" : "declaring");
    if (stage_ == Stage::kJoining) out.set_detail(roster_.DescribeMissing());
  }
  for (uint32_t shard = 0; shard < roster_.shards().size(); ++shard) {
    DescribeMember(*roster_.shards()[shard], *out.add_members());
    out.mutable_members()->rbegin()->set_index(shard);
  }
  for (const auto& [rank, worker] : roster_.workers()) {
    DescribeMember(*worker, *out.add_members());
    out.mutable_members()->rbegin()->set_left(left_.Contains(rank));
  }
  out.mutable_trees()->Assign(trees_.begin(), trees_.end());
}

void DescribeMember(const Peer& peer, proto::Status::Member& out) {
  const proto::DataAddress& address = peer.registration.address();
  out.set_role(peer.role());
  out.set_index(peer.registration.rank());
  out.set_node(peer.node());
  out.set_address(JoinHostPort(address.host(), address.port()));
  *out.mutable_report() = peer.report;
}

}  // namespace banyan
