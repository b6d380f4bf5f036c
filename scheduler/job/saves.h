// Saves decides when a job's checkpoint is due, and drives its steps. Every shard sets its state
// aside, checking for itself that it is that of the named round, so the parts are consistent
// whatever else goes on. Holding the next grant back only makes sure that the try succeeds.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/job/job_record.h"

namespace banyan::scheduler {

class Saves {
 public:
  explicit Saves(JobRecord& job) : job_(job) {}

  void OnRequest(const PeerPtr& worker, uint64_t rounds) { askers_.emplace_back(worker, rounds); }
  void OnSaved(const Peer& server, const proto::Saved& saved);
  // The shards may now be at a round's end, though they were not before.
  void OnProgress() { refused_at_.reset(); }
  // The shards have loaded this checkpoint, or none.
  void OnLoaded(std::optional<uint64_t> rounds, absl::Time now);
  // A shard has gone, so the try under way cannot end.
  void Abandon();
  // Returns the next count of rounds at which --checkpoint-rounds wants a checkpoint.
  uint64_t NextDueRounds() const;

  enum class Urge {
    kIfAsked,  // A round may be under way.
    kIfDue,
    // kNow also saves a round that has been cut short, unless that is deterministic or has tables.
    kNow,
  };
  // Every shard's assignment must have its holder. Returns when to call again.
  absl::Time Advance(Urge urge, absl::Time now);

  bool busy() const { return try_.has_value(); }
  // Whether a round that started now would spoil the try.
  bool holds() const { return try_ && try_->held < job_.roster.shards.size(); }
  // Returns what has come of saving the job as it is now, or nothing while that is open.
  std::optional<absl::Status> outcome() const;
  // Says who is still writing, if a try is under way.
  std::string DescribeWait() const;
  void Describe(proto::Status::Job& out) const;

 private:
  struct Try {
    proto::Save save;
    bool urgent = false;
    // Each shard has its checksum once it has answered.
    std::vector<std::optional<uint32_t>> checksums;
    size_t held = 0;
    bool moved_on = false;
    bool overdue = false;
    absl::Status error;
  };

  bool IsWanted(Urge urge, absl::Time now) const;
  absl::Time DueAt() const;
  absl::Time WatchTry(Try& attempt, absl::Time now);
  void SendCommit(bool keep) const;
  void Conclude(const absl::Status& status);
  void Answer(uint64_t rounds, const absl::Status& status);
  const proto::CheckpointOptions& options() const;

  JobRecord& job_;
  std::vector<std::pair<PeerPtr, uint64_t>> askers_;
  std::optional<Try> try_;
  std::optional<uint64_t> newest_;
  std::optional<uint64_t> refused_at_;  // A try has failed at this count of rounds.
  absl::Status refusal_;
  bool urgency_helps_ = false;  // A more urgent try would overcome that refusal.
  std::string warning_;         // A shard has warned of the values in the newest checkpoint.
  absl::Status error_;  // The last try that came to the disk, or was urgent, had this outcome.
  // The next two fields describe the last try that set the state aside.
  std::optional<uint64_t> last_rounds_;
  absl::Time last_time_;
  absl::Time started_at_;
};

}  // namespace banyan::scheduler
