// A training program that goes on from wherever the job is, as one process of one rank.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "tests/sim/cluster.h"
#include "tests/sim/faults/oracle.h"

namespace banyan::sim {

// What all the job's programs share.
struct Training {
  Oracle oracle;
  bool barriers = false;
  bool broadcasts = false;
  bool checkpoints = false;
  uint64_t last_round = UINT64_MAX;  // They leave before this one.
  uint64_t lineage = 0;              // It rises when a finished round may be tried again.
  uint64_t finished = 0;             // The most rounds that any has, since the job last went back.
  uint64_t saved = 0;                // The most that any has been told are in a checkpoint.
  std::map<Rank, uint64_t> ended;    // The most rounds that each has.
  std::map<uint64_t, uint64_t> restarts;  // The round of each load, by its epoch.
  std::map<std::string, int> seen;
  std::function<void()> on_round;  // One is about to make its calls.
  std::function<void(std::string_view)> log;
  std::string problem;  // The first.
};

// It must outlive the cluster, whose members hold its buffers.
class SimWorker {
 public:
  SimWorker(Cluster& cluster, Training& training, const WorkerSetup& setup);

  Process& process() const { return *process_; }
  const WorkerSetup& setup() const { return setup_; }
  // It last finished a round then.
  absl::Time finished_at() const { return finished_at_; }

  uint64_t lineage = 0;
  bool fetching = false;  // It is detached, and the shards are sending it values.

 private:
  // Runs `next` a moment after the call has succeeded, and meanwhile watches for a stall as a
  // caller would.
  Completion Then(void (SimWorker::*next)(), absl::Duration pause = absl::ZeroDuration());
  void WatchWait(uint64_t wait, absl::Duration delay);
  // It passes the gate as the client does. Its other requests follow a wait, after which the gate
  // is open.
  void Request(worker::CallGate<worker::WorkerMember>::Request request);
  void Report(std::string_view problem);
  void Declare();
  void OnDeclared();
  void BeginRound();
  void Linger();
  void Leave();
  void OnStateRead();
  void LookUp();
  void MakeCalls();
  void NextCall();
  void OnRoundDone();
  void CheckLead();

  Timeline& timeline_;
  Training& training_;
  const WorkerSetup setup_;
  Process* process_ = nullptr;
  uint64_t waits_ = 0;  // Counts the starts and ends of waits.
  uint64_t round_ = 0;
  uint64_t version_ = 0;
  bool first_ = true;
  absl::Time finished_at_ = absl::InfinitePast();
  Values before_;
  Values values_;
  Values inputs_;
  std::vector<float> rows_;
  worker::RoundAttendance attendance_;
  uint64_t seen_lineage_ = 0;
  uint64_t had_ = 0;                 // The version of its last results.
  uint64_t loaded_in_ = 0;           // It is as in the membership under which it got them.
  std::vector<worker::Call> calls_;  // Yet to be made, last first.
};

}  // namespace banyan::sim
