// The processes of a fault scenario's job, their log, and how they are started again.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/random.h"
#include "server/checkpoint/format.h"
#include "tests/sim/faults/sim_worker.h"

namespace banyan::sim {

inline constexpr auto kEventsInLogs = std::to_array<std::pair<const char*, const char*>>({
    {"that had gone further", "a stale membership gives way"},
    {"has gone on without this server", "a stale shard finds a newer checkpoint"},
    {"is set aside for", "a member is set aside"},
    {"which starts over", "a round starts over"},
    {"the shards have written", "the shards save alone"},
});

class SimJob {
 protected:
  SimJob(uint64_t seed, std::function<void(std::string_view)> log)
      : shape_(seed),
        log_(std::move(log)),
        training_{.oracle = Oracle(seed, shape_),
                  .barriers = RandomBits(seed, 10) % 3 == 0,
                  .broadcasts = !shape_.elastic() && RandomBits(seed, 11) % 2 == 0,
                  .checkpoints = shape_.checkpoints,
                  .log = Logger()},
        cluster_(seed, shape_.topology ? std::string(kTopology) : "",
                 {.window_bytes = 1024,
                  .longest_stand = absl::Milliseconds(shape_.grants_stand ? 50 : 0),
                  .log = Logger()}) {
    cluster_.disk_latency = absl::Milliseconds(rng_.OneIn(4) ? 2000 : 2);
  }
  ~SimJob() { std::filesystem::remove_all(folder_); }

  std::function<void(std::string_view)> Logger() {
    return [this](std::string_view text) {
      const std::string line =
          absl::StrFormat("%10.6f %s", absl::ToDoubleSeconds(rng_.elapsed()),
                          absl::StrReplaceAll(text, {{folder_.native(), "DIR"}}));
      for (const auto& [words, event] : kEventsInLogs) {
        if (absl::StrContains(text, words)) ++training_.seen[event];
      }
      if (log_) log_(line);
    };
  }

  void Fail(const std::string& problem) {
    if (training_.problem.empty()) training_.problem = problem;
  }

  std::string DescribeJob() {
    std::string text;
    const proto::Status status = cluster_.Peek();
    for (const proto::Status::Job& job : status.jobs())
      absl::StrAppend(&text, "; it is ", job.state(), " ", job.detail());
    for (const Process* member : Members()) {
      if (member->outcome() && !member->outcome()->ok())
        absl::StrAppend(&text, "; on ", member->node(), ": ", member->outcome()->message());
    }
    return text;
  }

  void Start() {
    const net::JobOptions& options = shape_.options;
    training_.log(absl::StrCat(absl::StrJoin(options.AsFlags(), ", "), ", ", shape_.standbys,
                               " standbys", shape_.checkpoints ? ", checkpoints" : "",
                               training_.barriers ? ", barriers" : "",
                               shape_.merges ? ", local steps" : ""));
    for (const char* node : {"spine0", "spine1", "leaf0", "leaf1"}) {
      if (shape_.topology && !rng_.OneIn(8)) StartRelay(node);
    }
    if (shape_.multicasts) {
      cluster_.datagrams.weather = {.loss = rng_.OneIn(2) ? 0.03 : 0,
                                    .duplication = 0.05,
                                    .jitter = rng_.UpTo(absl::Milliseconds(2))};
      if (rng_.OneIn(8)) cluster_.datagrams.firewalled.insert(rng_.OneIn(2) ? "w1" : "leaf1");
    }
    for (uint32_t server = 0; server < options.shards() + shape_.standbys; ++server)
      Later(absl::Milliseconds(3), [this] { StartServer(); });
    workers_.resize(options.workers());
    for (Rank rank = 0; rank < workers_.size(); ++rank) {
      const bool late = rank >= options.min_workers() && rng_.OneIn(4);
      Later(late ? absl::Seconds(8) : absl::Milliseconds(3), [this, rank] { StartWorker(rank); });
    }
  }

  void DrawEngines() {
    cluster_.engines = shape_.engines != 0 ? shape_.engines : 1 + rng_.Below(4);
  }

  void StartRelay(const std::string& node) {
    DrawEngines();
    relays_.push_back(&cluster_.AddRelay(node, {}, shape_.multicasts && !rng_.OneIn(5) ? 16 : 0));
  }

  // Half of all processes do the least possible in a turn, so that faults strike in mid-work.
  void DrawTurns() {
    DrawEngines();
    cluster_.turn_bytes = rng_.OneIn(2) ? 1 : TurnBudget::kUsualBytes;
    cluster_.turn_time = absl::Microseconds(rng_.OneIn(4) ? 500 : 20);
  }

  void StartServer() {
    server::ServerOptions options{.job = "job", .log = Logger()};
    DrawTurns();
    if (shape_.checkpoints) options.checkpoints = {.folder = folder_, .rounds = 4, .keep = 2};
    servers_.push_back(&cluster_.AddShard(absl::StrCat("ps", servers_started_++ % kServerNodes),
                                          std::move(options)));
  }

  void StartWorker(Rank rank) {
    if (workers_[rank] != nullptr) return;
    const WorkerSetup setup{.node = absl::StrCat("w", (rank + attempt_) % kWorkerNodes),
                            .rank = rank,
                            .attempt = attempt_,
                            .options = shape_.options,
                            .timeout = absl::Minutes(5),
                            .launch = "first"};
    DrawTurns();
    workers_[rank] = &sim_workers_.emplace_back(cluster_, training_, setup);
  }

  // It returns those that must end well.
  std::vector<Process*> Members() const {
    std::vector<Process*> members = servers_;
    for (const SimWorker* worker : workers_) {
      if (worker != nullptr) members.push_back(&worker->process());
    }
    return members;
  }

  // Undoes a fault within `longest`, and often much sooner. New processes wait for the scheduler.
  void Later(absl::Duration longest, std::function<void()> repair, bool needs_scheduler = true) {
    ++repairs_;
    rng_.After(
        rng_.UpTo(rng_.OneIn(3) ? longest / 1000 : longest), [=, this, repair = std::move(repair)] {
          --repairs_;
          disturbed_at_ = rng_.now();
          needs_scheduler && !cluster_.has_scheduler() ? Later(absl::Milliseconds(200), repair)
                                                       : repair();
        });
  }

  // Nothing is amiss, and every worker has finished a round since anything was.
  bool Calm() const {
    const auto recovered = [&](const SimWorker* worker) {
      return worker == nullptr || worker->finished_at() > disturbed_at_ + absl::Seconds(1);
    };
    return repairs_ == 0 && std::ranges::all_of(workers_, recovered) &&
           std::ranges::count(workers_, nullptr) < std::ssize(workers_);
  }

  const Shape shape_;
  const std::function<void(std::string_view)> log_;
  // It is in memory where possible, since every checkpoint syncs.
  const std::filesystem::path folder_ =
      (access("/dev/shm", W_OK) == 0 ? std::filesystem::path("/dev/shm")
                                     : std::filesystem::temp_directory_path()) /
      absl::StrCat("banyan-faults-", absl::BytesToHexString(net::ClusterKey::Nonce()));
  Verdict verdict_;
  Training training_;
  std::deque<SimWorker> sim_workers_;
  Cluster cluster_;
  Timeline& rng_ = cluster_.timeline;
  std::vector<Process*> relays_;
  std::vector<Process*> servers_;
  std::vector<SimWorker*> workers_;  // They are indexed by rank.
  uint32_t servers_started_ = 0;
  uint32_t attempt_ = 0;
  int repairs_ = 0;  // So many have yet to be made.
  absl::Time disturbed_at_;
};

}  // namespace banyan::sim
