#include "tests/sim/faults/fault_scenario.h"

#include <cstring>
#include <set>

#include "server/checkpoint/reader.h"
#include "tests/sim/faults/fault_injector.h"

namespace banyan::sim {

namespace {

constexpr uint64_t kMaxMemberships = 1000;

// Runs the job to its end, and checks what no single worker can.
class FaultScenario : FaultInjector {
 public:
  FaultScenario(uint64_t seed, std::function<void(std::string_view)> log)
      : FaultInjector(seed, std::move(log)) {
    cluster_.on_message = std::bind_front(&FaultScenario::OnMessage, this);
  }

  Verdict Run() {
    Start();
    faults_left_ = 1 + rng_.Below(6);
    const auto await = [&](const std::function<bool()>& condition, std::string_view what) {
      const auto over = [&] {
        return !training_.problem.empty() || locked_out_ || replaced_too_soon_ || condition();
      };
      for (absl::Duration left = absl::Seconds(280); !rng_.RunUntil(over, left);) {
        left = std::exchange(overtime_, absl::ZeroDuration());
        if (left == absl::ZeroDuration()) Fail(absl::StrCat("no progress: ", what, DescribeJob()));
      }
    };
    await([&] { return faults_left_ == 0 && Calm(); }, "the job did not recover");
    training_.last_round = training_.finished + 2 + shape_.options.staleness();
    ending_ = true;
    faults_left_ = rng_.Below(2);
    await(
        [&] {
          return repairs_ == 0 &&
                 (std::ranges::all_of(Members(), &Process::exited) || TooManyWereRewound());
        },
        "the job did not end");
    faults_left_ = 0;
    if (locked_out_) {
      ++training_.seen["a server that hangs keeps a new run from the folder"];
      if (server::ListCheckpoints(folder_).value_or(std::vector<uint64_t>()).empty())
        Fail("the run that was refused has removed the checkpoints");
    } else if (replaced_too_soon_) {
      ++training_.seen["a shard is replaced before the first checkpoint"];
      if (!may_go_back_ ||
          !server::ListCheckpoints(folder_).value_or(std::vector<uint64_t>()).empty())
        Fail("it failed for want of a checkpoint that it had, or did not need");
    } else if (TooManyWereRewound()) {
      ++training_.seen["too many workers are rewound as they close"];
    } else if (training_.problem.empty()) {
      CheckEnd();
    }
    verdict_.problem = training_.problem;
    verdict_.seen = training_.seen;
    verdict_.rounds = training_.finished;
    verdict_.fingerprint = rng_.trace();
    return verdict_;
  }

 private:
  void OnMessage(const Process& to, const proto::SchedulerMessage& message) {
    if (std::ranges::count(rivals_, &to) > 0) return;
    // With nobody to tell of the job, the scheduler begins another run, which a server that hangs
    // rightly keeps from the folder.
    if (message.has_claim()) claiming_run_ = message.claim().job();
    const auto is_of_other_run = [&](const Process* server) {
      return last_runs_[server] != claiming_run_;
    };
    locked_out_ |= absl::StrContains(message.ended().error().message(), "is in use by a running") &&
                   std::ranges::any_of(sleepers_, is_of_other_run);
    replaced_too_soon_ |=
        absl::StrContains(message.ended().error().message(), "before the first checkpoint");
    if (absl::StrContains(message.rewind(), "no data reaches this worker")) set_aside_.insert(&to);
    if (absl::StrContains(message.ended().error().message(), "superseded by attempt"))
      ++training_.seen["a worker is superseded"];
    if (message.has_halt() && rng_.OneIn(12)) Arm(absl::Milliseconds(3));
    loading_ = message.has_load() || (loading_ && !message.has_start());
    if (message.has_scatter())
      ++training_.seen[loading_ ? "a move straight after a load" : "a move"];
    if (message.has_fetch()) ++training_.seen["a fetch"];
    for (SimWorker& sim_worker : sim_workers_) {
      if (message.has_fetch() && message.fetch().rank() == sim_worker.setup().rank)
        sim_worker.fetching = true;
      if (&sim_worker.process() == &to && message.has_start()) sim_worker.fetching = false;
    }
    if (!message.has_start()) return;
    const proto::Membership& membership = message.start().membership();
    last_runs_[&to] = membership.job();
    if (net::RanksOf(membership).size() == 1 && !membership.detached().empty())
      ++training_.seen["all workers but one are detached"];
    if (const std::pair id(membership.job(), membership.epoch());
        std::exchange(membership_id_, id) != id) {
      if (const std::pair load(membership.job(), membership.loaded_in());
          std::exchange(load_, load) != load) {
        if (training_.finished > 0 && !may_go_back_)
          Fail("it went back to a checkpoint though no state was lost");
        // A worker that sent a round ahead and saw nothing of it stands at the checkpoint, though
        // others finished that round. Those must be told, which SimWorker checks.
        if (membership.has_veterans() && membership.round() < training_.finished) {
          ++training_.seen["only the workers that had finished a round are rewound"];
          ++lineage_;
        }
        training_.finished = training_.saved;
        training_.restarts[membership.loaded_in()] = membership.round();
      }
      if (membership.round() + (membership.repair() ? 1 : 0) < training_.finished)
        Fail(absl::StrCat("round ", training_.finished - 1, " was lost"));
      if (++memberships_ > kMaxMemberships) Fail("it regroups without end");
      if (membership.has_seed_rank() && absl::StrContains(DescribeJob(), "its shards will change"))
        ++training_.seen["a job starts afresh while a move is wanted"];
      if (!membership.has_veterans()) ++lineage_;
      training_.lineage = lineage_;
    }
    for (SimWorker& sim_worker : sim_workers_) {
      if (&sim_worker.process() == &to) sim_worker.lineage = training_.lineage;
    }
  }

  // Under staleness, a caller may close while it still owes a broadcast. If no data reaches it
  // then, the workers are told that those rounds are lost, and the servers wait for a restart.
  bool TooManyWereRewound() const {
    const auto was_rewound = [](const SimWorker* each) {
      return each != nullptr && each->process().exited() &&
             worker::IsRewound(each->process().outcome().value_or(absl::OkStatus()));
    };
    return shape_.options.staleness() > 0 && !set_aside_.empty() &&
           workers_.size() - std::ranges::count_if(workers_, was_rewound) <
               shape_.options.workers_to_continue();
  }

  void CheckEnd() {
    rng_.RunFor(absl::Seconds(2));
    for (const Process* member : Members()) {
      // Where state was lost and so was the scheduler, the job may go on as another run.
      const absl::Status outcome = member->outcome().value_or(absl::UnknownError(""));
      const bool left_behind = may_go_back_ && std::ranges::count(servers_, member) > 0 &&
                               last_runs_[member] != membership_id_.first &&
                               absl::StrContains(outcome.message(), "started anew");
      if (left_behind) ++training_.seen["a server of an earlier run comes back"];
      // One that had rounds under way as it closed is told that they are lost.
      const bool missed_end = set_aside_.contains(member) && worker::IsRewound(outcome);
      if (missed_end) ++training_.seen["the job ends while a worker is set aside"];
      if (!outcome.ok() && !left_behind && !missed_end)
        Fail("a member ended badly" + DescribeJob());
    }
    for (const Process* server : stopped_) {
      if (!server->exited()) Fail("a server did not stop");
    }
    // Late gradients may add rounds, and the last results that a worker sees may be stale.
    const bool skips = shape_.options.may_skip_workers();
    if (training_.finished + shape_.options.staleness() < training_.last_round ||
        (!skips && training_.finished > training_.last_round))
      Fail(absl::StrCat("it ended after ", training_.finished, " of ", training_.last_round,
                        " rounds"));
    const proto::Status status = cluster_.Status();
    if (!status.jobs().empty()) Fail("a job is left" + DescribeJob());
    for (const proto::Status::Link& link : status.links()) {
      if (link.booked_bps() != 0) Fail("the ledger is not empty");
    }
    for (const proto::Status::Member& relay : status.relays()) {
      if (relay.report().streams() + relay.report().connections() + relay.report().buffer_bytes() !=
          0)
        Fail(relay.node() + " still holds something");
    }
    if (shape_.checkpoints && !skips) Fail(CheckLastCheckpoint());
  }

  std::string CheckLastCheckpoint() {
    std::vector<float> common(training_.oracle.model().tensors[kCommon].elements());
    absl::StatusOr<server::CheckpointReader> reader =
        server::CheckpointReader::Open(folder_ / server::FolderName(training_.last_round));
    if (!reader.ok()) return absl::StrCat("the last checkpoint: ", reader.status().message());
    for (const server::ShardIndex::Piece& piece : reader->PiecesOf(kCommon)) {
      const absl::Status status =
          reader->Read(piece, server::kValues, [&](uint64_t offset, std::string_view bytes) {
            std::memcpy(&common[piece.block.offset + offset / sizeof(float)], bytes.data(),
                        bytes.size());
            return absl::OkStatus();
          });
      if (!status.ok()) return std::string(status.message());
    }
    return training_.oracle.CheckSaved(training_.last_round, common);
  }

  std::pair<uint64_t, uint64_t> membership_id_;
  // These are the runs of the members' last memberships.
  std::map<const Process*, uint64_t> last_runs_;
  std::set<const Process*> set_aside_;
  uint64_t claiming_run_ = 0;
  bool locked_out_ = false;
  bool replaced_too_soon_ = false;
  bool loading_ = false;
  std::pair<uint64_t, uint64_t> load_;  // The run, and the epoch.
  uint64_t lineage_ = 0;
  uint64_t memberships_ = 0;
};

}  // namespace

Verdict RunFaultScenario(uint64_t seed, const std::function<void(std::string_view)>& log) {
  return FaultScenario(seed, log).Run();
}

}  // namespace banyan::sim
