#include "scheduler/job/saves.h"

#include <algorithm>

#include "base/status.h"
#include "net/control/registration.h"

namespace banyan::scheduler {

const proto::CheckpointOptions& Saves::options() const {
  return job_.roster.Holder(job_.roster.shards.front())->registration.checkpoints();
}

void Saves::OnLoaded(std::optional<uint64_t> rounds, absl::Time now) {
  newest_ = last_rounds_ = rounds;
  last_time_ = now;
  refused_at_.reset();
}

absl::Time Saves::DueAt() const {
  if (!last_rounds_) return absl::InfinitePast();
  const uint64_t every = options().rounds();
  if (every > 0 && job_.rounds / every > *last_rounds_ / every) return absl::InfinitePast();
  return options().seconds() > 0 ? last_time_ + absl::Seconds(options().seconds())
                                 : absl::InfiniteFuture();
}

uint64_t Saves::NextDueRounds() const {
  const uint64_t every = job_.membership.checkpoints() ? options().rounds() : 0;
  return every > 0 ? (job_.rounds / every + 1) * every : UINT64_MAX;
}

bool Saves::IsWanted(Urge urge, absl::Time now) const {
  const bool asked =
      std::ranges::any_of(askers_, [&](const auto& asker) { return asker.second <= job_.rounds; });
  return asked || urge == Urge::kNow || (urge == Urge::kIfDue && now >= DueAt());
}

absl::Time Saves::Advance(Urge urge, absl::Time now) {
  const bool urgent = urge == Urge::kNow;
  if (newest_) Answer(*newest_, absl::OkStatus());
  if (urgent && std::exchange(urgency_helps_, false)) refused_at_.reset();
  if (refused_at_ == job_.rounds) Answer(job_.rounds, refusal_);
  if (try_) return WatchTry(*try_, now);
  if (outcome()) return absl::InfiniteFuture();
  if (!IsWanted(urge, now)) return urge == Urge::kIfDue ? DueAt() : absl::InfiniteFuture();
  proto::SchedulerMessage message;
  proto::Save& save = *message.mutable_save();
  save.set_rounds(job_.rounds);
  save.set_ticket(++job_.cluster.tickets);
  save.set_within_next(urgent && net::CanSaveMidRound(job_.roster.options(),
                                                      job_.model && !job_.model->tables.empty()));
  Try& attempt = try_.emplace(Try{save, urgent});
  attempt.checksums.resize(job_.roster.shards.size());
  started_at_ = now;
  for (const proto::ShardAssignment& assignment : job_.roster.shards)
    job_.Send(assignment, message);
  return WatchTry(attempt, now);
}

// A try that is overdue stays, since another would only queue behind it.
absl::Time Saves::WatchTry(Try& attempt, absl::Time now) {
  const absl::Duration timeout = job_.roster.timeout();
  if (now < started_at_ + timeout) return started_at_ + timeout;
  if (!std::exchange(attempt.overdue, true)) {
    error_ = absl::DeadlineExceededError(
        absl::StrCat(DescribeWait(), " after ", absl::FormatDuration(timeout)));
    job_.Log(absl::StrCat("warning: ", error_.message()));
  }
  Answer(job_.rounds, error_);
  return absl::InfiniteFuture();
}

std::string Saves::DescribeWait() const {
  if (!try_) return "";
  // After the last shard has answered, the lead commits.
  const auto& checksums = try_->checksums;
  const size_t shard =
      (std::ranges::find(checksums, std::optional<uint32_t>()) - checksums.begin()) %
      checksums.size();
  const PeerPtr server = job_.roster.Holder(job_.roster.shards[shard]);
  return absl::StrCat(server ? job_.roster.Label(*server) : "a shard",
                      " is still writing the checkpoint of ",
                      Counted(try_->save.rounds(), "round"));
}

std::optional<absl::Status> Saves::outcome() const {
  if (try_) return try_->overdue ? std::optional(error_) : std::nullopt;
  if (!job_.membership.checkpoints() || !job_.seeded || newest_ == job_.rounds)
    return absl::OkStatus();
  return refused_at_ == job_.rounds ? std::optional(refusal_) : std::nullopt;
}

void Saves::OnSaved(const Peer& server, const proto::Saved& saved) {
  const std::optional<uint32_t> shard = Roster::AssignedShard(server, job_.roster.shards);
  if (!try_ || !shard || saved.save().ticket() != try_->save.ticket()) return;
  Try& attempt = *try_;
  attempt.error.Update(WithContext(net::FromProto(saved.error()), job_.roster.Label(server)));
  if (saved.step() == proto::Saved::STEP_COMMITTED) {
    if (attempt.error.ok()) warning_ = saved.warning();
    if (!saved.warning().empty()) job_.Log("warning: " + Printable(saved.warning()));
    return Conclude(attempt.error);
  }
  if (saved.step() != proto::Saved::STEP_WRITTEN) ++attempt.held;
  if (saved.step() == proto::Saved::STEP_HELD) return;
  attempt.moved_on |= saved.step() == proto::Saved::STEP_MOVED_ON;
  attempt.checksums[*shard] = saved.checksum();
  if (std::ranges::count(attempt.checksums, std::optional<uint32_t>()) > 0) return;

  SendCommit(attempt.error.ok() && !attempt.moved_on);
  if (attempt.moved_on) {
    refused_at_ = attempt.save.rounds();
    refusal_ = absl::UnavailableError(
        absl::StrCat("round ", attempt.save.rounds(), " has begun to change the shards' state"));
    urgency_helps_ = !attempt.urgent;
    if (attempt.urgent) {
      error_ = WithContext(refusal_, "no checkpoint");
      job_.Log(error_.message());
    }
    try_.reset();
  } else if (!attempt.error.ok()) {
    Conclude(attempt.error);
  }
}

void Saves::SendCommit(bool keep) const {
  if (!try_) return;
  proto::SchedulerMessage message;
  *message.mutable_commit()->mutable_save() = try_->save;
  for (const std::optional<uint32_t>& checksum : try_->checksums) {
    if (keep && checksum) message.mutable_commit()->add_checksums(*checksum);
  }
  job_.Send(job_.roster.shards.front(), std::move(message));
}

void Saves::Conclude(const absl::Status& status) {
  if (!try_) return;
  const uint64_t rounds = try_->save.rounds();
  const std::string what = absl::StrCat("checkpoint of ", Counted(rounds, "round"));
  error_ = WithContext({status.ok() ? status.code() : absl::StatusCode::kAborted, status.message()},
                       "no " + what);
  try_.reset();
  last_rounds_ = rounds;
  last_time_ = started_at_;
  if (error_.ok()) {
    newest_ = rounds;
  } else {
    refused_at_ = rounds;
    refusal_ = error_;
    urgency_helps_ = false;
  }
  job_.Log(error_.ok() ? "wrote the " + what : std::string(error_.message()));
  Answer(rounds, error_);
}

void Saves::Abandon() {
  SendCommit(false);
  try_.reset();
}

void Saves::Answer(uint64_t rounds, const absl::Status& status) {
  std::erase_if(askers_, [&](const auto& asker) {
    if (asker.second > rounds) return !asker.first->connected();
    proto::SchedulerMessage message;
    message.mutable_saved()->mutable_save()->set_rounds(rounds);
    message.mutable_saved()->set_step(absl::IsUnavailable(status) ? proto::Saved::STEP_MOVED_ON
                                                                  : proto::Saved::STEP_COMMITTED);
    net::ToProto(status, *message.mutable_saved()->mutable_error());
    job_.Send(*asker.first, std::move(message));
    return true;
  });
}

void Saves::Describe(proto::Status::Job& out) const {
  if (newest_) out.set_checkpoint(*newest_);
  out.set_checkpoint_error(error_.ok() ? warning_ : error_.message());
}

}  // namespace banyan::scheduler
