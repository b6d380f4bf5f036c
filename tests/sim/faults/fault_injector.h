// The faults of a fault scenario. Each is undone later, and is struck only where the job should
// survive it.
#pragma once

#include "tests/sim/faults/sim_job.h"

namespace banyan::sim {

class FaultInjector : protected SimJob {
 protected:
  FaultInjector(uint64_t seed, std::function<void(std::string_view)> log)
      : SimJob(seed, std::move(log)) {
    training_.on_round = [this] { OnRound(); };
  }

  // Most fall in mid-round, or in the midst of the recovery from the last.
  void Arm(absl::Duration within) {
    if (faults_left_ == 0 || std::exchange(armed_, true)) return;
    rng_.After(rng_.UpTo(within), [this] {
      armed_ = false;
      const std::string fault = faults_left_ > 0 && !truce_ ? Strike() : "";
      if (fault.empty()) return;
      if (Members().empty()) ++training_.seen["a fault while the job has no process"];
      --faults_left_;
      // A second fault may cost a stopping shard its standby. It then leaves a checkpoint.
      if (!fault.starts_with("a server with a standby is stopped") &&
          !std::ranges::all_of(stopped_, &Process::exited)) {
        may_go_back_ = true;
        ++training_.seen["a fault while a server is stopping"];
      }
      ++verdict_.faults[fault.substr(0, fault.find(':'))];
      disturbed_at_ = rng_.now();
      training_.log("FAULT " + fault);
      if (rng_.OneIn(4)) Arm(absl::Milliseconds(rng_.OneIn(2) ? 3 : 3000));
    });
  }

  void OnRound() {
    if (rng_.OneIn(workers_.size())) Arm(absl::Milliseconds(rng_.OneIn(8) ? 1500 : 4));
  }

  template <typename T>
  T Any(const std::vector<T>& all) {
    return all.empty() ? nullptr : all[rng_.Below(all.size())];
  }

  // Returns what it did, which may be nothing. Once workers may be leaving, none that comes back
  // would find the job.
  std::string Strike() {
    if (shape_.reshards && !ending_ && rng_.OneIn(3)) return Reshard();
    switch (rng_.Below(ending_ ? 5 : 17)) {
      case 0:
      case 1:
        return StrikeRelay();
      case 2:
        return CutLink();
      case 3:
        return StrikeScheduler();
      case 4:
        return ResetConnection();
      case 5:
      case 6:
      case 7:
        return StrikeWorker();
      case 8:
        return RestartWorkers();
      case 9:
        return Suspend();
      case 10:
        return CutOffWorker();
      case 11:
        return PauseServer();
      case 12:
        return StartRival();
      default:
        return StrikeServer();
    }
  }

  std::string Freeze(Process& victim, std::string_view what) {
    victim.Freeze();
    Later(
        absl::Seconds(15),
        [this, &victim] {
          training_.log("thaw on " + victim.node());
          victim.Thaw();
        },
        false);
    return absl::StrCat(what, " freezes: ", victim.node());
  }

  std::string StrikeRelay() {
    Process* relay = Any(relays_);
    if (relay == nullptr || relay->frozen()) return "";
    if (rng_.OneIn(2)) return Freeze(*relay, "a relay");
    relay->Kill();
    std::erase(relays_, relay);
    rng_.After(absl::Milliseconds(2), [this, relay] {
      Later(absl::Seconds(4), [this, relay] { StartRelay(relay->node()); });
    });
    return "a relay dies: " + relay->node();
  }

  std::string CutLink() {
    const bool trunk = shape_.topology && !rng_.OneIn(4);
    if (!trunk && Members().empty()) return "";
    const std::string a = trunk ? absl::StrCat("leaf", rng_.Below(2)) : Any(Members())->node();
    const std::string b = trunk ? absl::StrCat("spine", rng_.Below(2)) : Any(Members())->node();
    cluster_.Cut(a, b);
    Later(absl::Seconds(10), [this, a, b] { cluster_.Mend(a, b); }, false);
    return absl::StrCat("a link is cut: ", a, " to ", b);
  }

  std::string ResetConnection() {
    if (Members().empty()) return "";
    Process& victim = *Any(Members());
    if (victim.frozen() || victim.exited()) return "";
    if (ending_ || rng_.OneIn(2)) {
      victim.ResetSomeConnection();
      return "a connection breaks: " + victim.node();
    }
    cluster_.ResetSession(victim);
    return "a session breaks: " + victim.node();
  }

  std::string StrikeScheduler() {
    if (!cluster_.has_scheduler()) return "";
    // Only the scheduler can tell a spare that its job has ended.
    const proto::Status status = cluster_.Peek();
    for (const proto::Status::Job& job : status.jobs()) {
      if (ending_ && std::ranges::any_of(job.members(), &proto::Status::Member::spare)) return "";
    }
    const auto has_left = [](const proto::Status::Job& job) {
      return std::ranges::any_of(job.members(), &proto::Status::Member::left);
    };
    if (std::ranges::any_of(status.jobs(), has_left))
      ++training_.seen["a scheduler dies that knows who has left"];
    cluster_.KillScheduler();
    const bool wakes = !ending_ && Calm();
    const auto restart = [this, wakes] {
      cluster_.StartScheduler();
      if (wakes) WakeSleepers();
      if (std::ranges::all_of(sim_workers_,
                              [](const SimWorker& each) { return each.process().exited(); }))
        ++training_.seen["a scheduler comes back to no worker"];
    };
    Later(absl::Seconds(ending_ && rng_.OneIn(2) ? 40 : 6), restart, false);
    return "the scheduler dies";
  }

  // Servers that have hung for long, and that the job has replaced, come back with their state.
  void WakeSleepers() {
    for (Process* sleeper : std::exchange(sleepers_, {})) {
      training_.log("a server wakes on " + sleeper->node());
      servers_.push_back(sleeper);
      sleeper->Thaw();
    }
  }

  // It suspends as Slurm does, and often for longer than the job's timeout.
  std::string Suspend() {
    if (!Calm()) return "";
    const bool scheduler_too = rng_.OneIn(3);
    const absl::Duration length = rng_.UpTo(absl::Seconds(rng_.OneIn(4) ? 400 : 30));
    const std::vector<Process*> members = Members();
    for (Process* member : members) member->Freeze();
    if (scheduler_too) cluster_.FreezeScheduler();
    truce_ = true;
    ++repairs_;
    overtime_ += length;
    // One that woke alone would give up after its timeout.
    if (!scheduler_too)
      rng_.After(length - rng_.UpTo(std::min(length, absl::Seconds(20))),
                 [this] { WakeSleepers(); });
    rng_.After(length, [=, this] {
      training_.log("the suspension ends");
      for (Process* member : members)
        Later(absl::Milliseconds(50), [member] { member->Thaw(); }, false);
      if (scheduler_too) Later(absl::Milliseconds(50), [this] { cluster_.ThawScheduler(); }, false);
      rng_.After(absl::Milliseconds(50), [this] {
        truce_ = false;
        --repairs_;
      });
    });
    return scheduler_too ? "the job and its scheduler are suspended" : "the job is suspended";
  }

  void CutControl(Process& victim) {
    cluster_.CutControl(victim);
    Later(absl::Seconds(25), [this, &victim] { cluster_.MendControl(victim); }, false);
  }

  std::string CutOffWorker() {
    const SimWorker* worker = Any(workers_);
    if (worker == nullptr || worker->process().frozen()) return "";
    const std::string node = worker->process().node();
    if (rng_.OneIn(2)) {
      CutControl(worker->process());
      return "a worker loses its control path: " + node;
    }
    if (Calm() && CanSpare(node) && rng_.OneIn(2)) return CutOffSpareWorker(node);
    // A job that has never run gives up after four tries, which two cuts in a row would outlast.
    if (training_.finished == 0 && repairs_ > 0) return "";
    cluster_.Cut(node, kAnyNode);
    Later(absl::Seconds(25), [this, node] { cluster_.Mend(node, kAnyNode); }, false);
    return "a worker loses its data path: " + node;
  }

  bool CanSpare(const std::string& node) const {
    const auto stays = [&](const SimWorker* worker) {
      return worker != nullptr && worker->process().node() != node;
    };
    return std::ranges::all_of(stopped_, &Process::exited) &&
           std::cmp_greater_equal(std::ranges::count_if(workers_, stays),
                                  shape_.options.min_workers());
  }

  // The others must not have to wait until the path is back.
  std::string CutOffSpareWorker(const std::string& node) {
    cluster_.Cut(node, kAnyNode);
    truce_ = true;
    ++repairs_;
    overtime_ += kLongCut;
    rng_.After(kLongCut, [this, node, finished = training_.finished] {
      if (training_.finished < finished + 3) Fail("it waited for a worker that it can do without");
      cluster_.Mend(node, kAnyNode);
      disturbed_at_ = rng_.now();
      truce_ = false;
      --repairs_;
    });
    return "a worker that can be spared loses its data path: " + node;
  }

  // It keeps its state, so the job needs neither a standby nor a checkpoint.
  std::string PauseServer() {
    Process* server = Any(servers_);
    if (server == nullptr || server->exited() || !Calm()) return "";
    // A spare may be given the assignment meanwhile.
    may_go_back_ |= !Covered();
    if (rng_.OneIn(2)) return Freeze(*server, "any server");
    CutControl(*server);
    return "a server loses its control path: " + server->node();
  }

  // Another run wants the job's name or its folder, and must be refused.
  std::string StartRival() {
    if (!Calm() || !cluster_.has_scheduler() || !std::ranges::all_of(stopped_, &Process::exited))
      return "";
    const bool for_folder = shape_.checkpoints && rng_.OneIn(2);
    WorkerSetup setup{.node = "w0", .options = OptionsFor(1, 1), .launch = "second"};
    if (for_folder) {
      setup.job = "rival";
      rivals_.push_back(
          &cluster_.AddShard("ps0", {.job = "rival", .checkpoints = {.folder = folder_}}));
    } else {
      setup.rank = rng_.Below(workers_.size());
      setup.attempt = attempt_ + rng_.Below(2);
      setup.options = shape_.options;
    }
    const auto declare = [this, index = rivals_.size()](const absl::Status& joined) {
      if (!joined.ok()) return;
      rng_.After(absl::ZeroDuration(), [this, rival = rivals_[index]] {
        rival->Run([&] {
          rival->worker().Declare({.model = training_.oracle.model()}, [](const absl::Status&) {});
        });
      });
    };
    const Process* rival = rivals_.emplace_back(&cluster_.AddWorker(setup, declare));
    truce_ = true;
    ++repairs_;
    rng_.After(absl::Seconds(20), [=, this] {
      truce_ = false;
      --repairs_;
      const absl::Status outcome = rival->outcome().value_or(absl::OkStatus());
      if (!absl::StrContains(outcome.message(),
                             for_folder ? "is in use by" : "belongs to another launch"))
        Fail(absl::StrCat("a rival was not refused: ", outcome.message()));
    });
    return for_folder ? "another run wants the folder" : "another launch wants the name";
  }

  std::string StrikeWorker() {
    SimWorker* worker = Any(workers_);
    if (worker == nullptr || worker->process().frozen()) return "";
    if (rng_.OneIn(3)) return Freeze(worker->process(), "a worker");
    const Rank rank = worker->setup().rank;
    worker->process().Kill();
    workers_[rank] = nullptr;
    const bool for_good = rank >= shape_.options.min_workers() && rng_.OneIn(3);
    if (!for_good)
      rng_.After(absl::Milliseconds(2),
                 [this, rank] { Later(absl::Seconds(5), [this, rank] { StartWorker(rank); }); });
    return absl::StrCat(for_good ? "a worker dies for good" : "a worker dies and returns",
                        ": rank ", rank);
  }

  // Some of the old ones live on until they are superseded.
  std::string RestartWorkers() {
    ++attempt_;
    for (Rank rank = 0; rank < workers_.size(); ++rank) {
      if (const SimWorker* old = std::exchange(workers_[rank], nullptr);
          old != nullptr && !rng_.OneIn(4))
        old->process().Kill();
      Later(absl::Seconds(2), [this, rank] { StartWorker(rank); });
    }
    return "the launcher restarts all workers";
  }

  std::string Reshard() {
    if (!cluster_.has_scheduler()) return "";
    StartServer();
    proto::ClientMessage wish;
    wish.mutable_reshard()->set_job("job");
    wish.mutable_reshard()->set_shards(1 + rng_.Below(3));
    if (rng_.OneIn(3)) wish.mutable_reshard()->set_drain(Any(servers_)->node());
    Later(absl::Milliseconds(5), [this, wish] { cluster_.Tell(wish); });
    return absl::StrCat("the shards are to change: to ", wish.reshard().shards());
  }

  // Whether every shard's standby is known to have its state.
  bool Covered() const {
    const proto::Status status = cluster_.Peek();
    return Calm() && status.jobs_size() == 1 && status.jobs(0).state() == "running" &&
           std::cmp_equal(
               std::ranges::count_if(status.jobs(0).members(), &proto::Status::Member::standby),
               status.jobs(0).shards());
  }

  // Without a checkpoint, a shard may go only while it is covered.
  std::string StrikeServer() {
    Process* server = Any(servers_);
    const bool covered = Covered();
    if (server == nullptr || server->frozen() || server->exited() ||
        (!covered && server::ListCheckpoints(folder_).value_or(std::vector<uint64_t>()).empty()))
      return "";
    may_go_back_ |= !covered;
    const std::string what = covered ? "a server with a standby" : "a server with a checkpoint";
    const uint64_t how = rng_.Below(6);
    if (how == 0) return Freeze(*server, what);
    if (how >= 4) {
      server->Freeze();
      std::erase(servers_, server);
      sleepers_.push_back(server);
      Later(absl::Seconds(4), [this] { StartServer(); });
      // The job is not calm until the scheduler has given it up.
      ++repairs_;
      rng_.After(absl::Seconds(12), [this] {
        --repairs_;
        disturbed_at_ = rng_.now();
      });
      return absl::StrCat(what, " hangs for long: ", server->node());
    }
    how == 1 ? server->Run([server] { server->member().Stop(); }) : server->Kill();
    std::erase(servers_, server);
    if (how == 1) stopped_.push_back(server);
    Later(absl::Seconds(4), [this] { StartServer(); });
    return absl::StrCat(what, how == 1 ? " is stopped: " : " dies: ", server->node());
  }

  static constexpr absl::Duration kLongCut = absl::Seconds(60);

  std::vector<Process*> stopped_;
  std::vector<Process*> sleepers_;
  std::vector<Process*> rivals_;
  uint64_t faults_left_ = 0;
  bool armed_ = false;
  bool truce_ = false;       // The present fault is to be met alone.
  absl::Duration overtime_;  // Suspensions add so much to the time allowed.
  bool ending_ = false;
  bool may_go_back_ = false;
};

}  // namespace banyan::sim
