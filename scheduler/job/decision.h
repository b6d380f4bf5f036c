// Decide says what a halted job does next. It and its helpers are pure functions of what the
// members have said, so a Regrouping only gathers the facts and carries the step out.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "scheduler/job/resumption.h"
#include "scheduler/job/roster.h"

namespace banyan::scheduler {

inline constexpr std::string_view kWentBack =
    "a shard was lost, and the job has gone back to a checkpoint";

// HaltedWorkers are those that could take part, and so are neither detached nor set aside.
struct HaltedWorkers {
  static HaltedWorkers Of(const Roster& roster);

  net::IndexSet veterans;  // Veterans have the job's parameters.
  net::IndexSet ready;     // Veterans are ready, and so are newcomers that have declared.
  net::IndexSet undeclared;
  std::vector<const proto::Position*> positions;  // Only the veterans' positions are listed.
};

// Findings are what a regrouping has learned since the last membership.
struct Findings {
  bool reloaded = false;      // The shards have read a checkpoint, or have started afresh.
  bool taken_over = false;    // A standby or a move has put other servers in the shards' places.
  bool had_state = false;     // The shards held values that the workers cannot give them again.
  bool new_workers = false;   // All workers are new ones, as after a launcher's restart.
  bool round_wanted = false;  // Too few workers have asked for a round.
  std::optional<absl::Time> shard_lost_at;
  size_t closed_shards = 0;  // So many shards have lost their connections, not just fallen silent.
};

struct HaltedJob {
  const Roster& roster;
  const proto::Membership& membership;  // The epoch is 0 where the job has never run.
  HaltedWorkers workers;
  std::optional<Resumption> resumption;  // There is none where some shard lacks its state.
  Findings findings;
  // The next two fields come from Departures::any and Departures::Excused.
  bool some_have_left = false;
  uint32_t excused = 0;
  absl::Time last_arrival = absl::InfinitePast();
  absl::Duration peer_timeout;
};

namespace next {

// Somebody is missing who may yet come.
struct Wait {
  std::string reason;
  absl::Time until = absl::InfiniteFuture();  // The decision may change by itself at this time.
};
// The veterans must declare again, and start over from the shards' state.
struct RewindWorkers {
  std::string reason;
};
// Servers fill the empty places, and all shards read the newest checkpoint or start afresh.
struct LoadShards {
  std::string loss;
  bool afresh = false;  // The shards' state is given up, since no worker is left that knew it.
};
struct Resume {
  // Too few workers remain for a round. They get trees only to read the state with.
  bool winding_down = false;
};
struct Fail {
  absl::Status cause;
};

}  // namespace next

using NextStep =
    std::variant<next::Wait, next::RewindWorkers, next::LoadShards, next::Resume, next::Fail>;

NextStep Decide(const HaltedJob& job, absl::Time now);

// Returns nothing where some shard lacks its state.
std::optional<Resumption> FindResumption(const Roster& roster, const HaltedWorkers& workers,
                                         bool reloaded);

// Returns `job.findings`, with what the members' positions add to them. `seeded` says whether the
// scheduler itself knows that the shards have had their initial values.
Findings Observe(const HaltedJob& job, bool seeded, absl::Time now);

}  // namespace banyan::scheduler
