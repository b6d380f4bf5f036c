#include "tests/sim/faults/ordeal.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/random.h"
#include "base/status.h"
#include "server/checkpoint/reader.h"
#include "tests/sim/faults/trainee.h"

namespace banyan::sim {

namespace {

namespace fs = std::filesystem;

class Ordeal {
 public:
  Ordeal(uint64_t seed, std::function<void(std::string_view)> log)
      : shape_(seed),
        log_(std::move(log)),
        training_{.oracle = Oracle(seed, shape_),
                  .barriers = RandomBits(seed, 10) % 3 == 0,
                  .broadcasts = !shape_.elastic() && RandomBits(seed, 11) % 2 == 0,
                  .checkpoints = shape_.checkpoints,
                  .on_round = [this] { OnRound(); },
                  .log = Logger()},
        cluster_(seed, shape_.topology ? std::string(kTopology) : "",
                 {.window_bytes = 1024, .log = Logger()}) {
    cluster_.on_message = std::bind_front(&Ordeal::OnMessage, this);
    cluster_.disk_latency = absl::Milliseconds(dice_.OneIn(4) ? 2000 : 2);
  }
  ~Ordeal() { fs::remove_all(folder_); }

  Verdict Run() {
    Start();
    faults_left_ = 1 + dice_.Below(6);
    const auto await = [&](const std::function<bool()>& condition, std::string_view what) {
      const bool in_time = dice_.RunUntil([&] { return !training_.problem.empty() || condition(); },
                                          absl::Seconds(280));
      if (!in_time) Fail(absl::StrCat("no progress: ", what, DescribeJob()));
    };
    await([&] { return faults_left_ == 0 && Calm(); }, "the job did not recover");
    training_.last_round = training_.finished + 2 + shape_.options.staleness();
    ending_ = true;
    faults_left_ = dice_.Below(2);
    await([&] { return repairs_ == 0 && std::ranges::all_of(Members(), &Process::exited); },
          "the job did not end");
    faults_left_ = 0;
    if (training_.problem.empty()) CheckEnd();
    verdict_.problem = training_.problem;
    verdict_.seen = training_.seen;
    verdict_.rounds = training_.finished;
    return verdict_;
  }

 private:
  std::function<void(std::string_view)> Logger() {
    return [this](std::string_view text) {
      const std::string line =
          absl::StrFormat("%10.6f %s", absl::ToDoubleSeconds(dice_.elapsed()),
                          absl::StrReplaceAll(text, {{folder_.native(), "DIR"}}));
      verdict_.fingerprint = Checksum(line, verdict_.fingerprint);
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

  // Processes.

  void Start() {
    const proto::JobOptions& options = shape_.options;
    training_.log(absl::StrCat(
        options.min_workers(), " to ", options.workers(), " workers, ", options.shards(),
        " shards, ", shape_.standbys, " standbys, ", options.routing(), ", ", options.compression(),
        ", staleness ", options.staleness(), ", quorum ", options.quorum(), ", deadline ",
        options.deadline_seconds(), options.carry() ? ", carry" : "",
        options.asynchronous() ? ", asynchronous" : "", shape_.checkpoints ? ", checkpoints" : "",
        training_.barriers ? ", barriers" : ""));
    for (const char* node : {"spine0", "spine1", "leaf0", "leaf1"}) {
      if (shape_.topology && !dice_.OneIn(8)) StartRelay(node);
    }
    if (shape_.casts) {
      cluster_.datagrams.weather = {.loss = dice_.OneIn(2) ? 0.03 : 0,
                                    .duplication = 0.05,
                                    .jitter = dice_.UpTo(absl::Milliseconds(2))};
      if (dice_.OneIn(8)) cluster_.datagrams.firewalled.insert(dice_.OneIn(2) ? "w1" : "leaf1");
    }
    for (uint32_t server = 0; server < options.shards() + shape_.standbys; ++server)
      Later(absl::Milliseconds(3), [this] { StartServer(); });
    workers_.resize(options.workers());
    for (Rank rank = 0; rank < workers_.size(); ++rank) {
      const bool late = rank >= options.min_workers() && dice_.OneIn(4);
      Later(late ? absl::Seconds(8) : absl::Milliseconds(3), [this, rank] { StartWorker(rank); });
    }
  }

  void StartRelay(const std::string& node) {
    relays_.push_back(&cluster_.AddRelay(node, {}, shape_.casts && !dice_.OneIn(5) ? 16 : 0));
  }

  void StartServer() {
    ShardOptions options{.job = "job", .log = Logger()};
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
                            .timeout = absl::Minutes(5)};
    workers_[rank] = &trainees_.emplace_back(cluster_, training_, setup);
  }

  // Those that must end well.
  std::vector<Process*> Members() const {
    std::vector<Process*> members = servers_;
    for (const Trainee* worker : workers_) {
      if (worker != nullptr) members.push_back(&worker->process());
    }
    return members;
  }

  // Undoes a fault within `longest`, and often much sooner. New processes wait for the scheduler.
  void Later(absl::Duration longest, std::function<void()> repair, bool needs_scheduler = true) {
    ++repairs_;
    dice_.After(dice_.UpTo(dice_.OneIn(3) ? longest / 1000 : longest),
                [=, this, repair = std::move(repair)] {
                  --repairs_;
                  disturbed_at_ = dice_.now();
                  needs_scheduler && !cluster_.has_scheduler()
                      ? Later(absl::Milliseconds(200), repair)
                      : repair();
                });
  }

  // Nothing is amiss, and every worker has finished a round since anything was.
  bool Calm() const {
    const auto recovered = [&](const Trainee* worker) {
      return worker == nullptr || worker->finished_at() > disturbed_at_ + absl::Seconds(1);
    };
    return repairs_ == 0 && std::ranges::all_of(workers_, recovered) &&
           std::ranges::count(workers_, nullptr) < std::ssize(workers_);
  }

  // Faults.

  // Most fall in mid-round, or in the midst of the recovery from the last.
  void Arm(absl::Duration within) {
    if (faults_left_ == 0 || std::exchange(armed_, true)) return;
    dice_.After(dice_.UpTo(within), [this] {
      armed_ = false;
      const std::string fault = faults_left_ > 0 ? Strike() : "";
      if (fault.empty()) return;
      --faults_left_;
      // A second fault may cost a stopping shard its standby. It then leaves a checkpoint.
      may_go_back_ |= !fault.starts_with("a server with a standby is stopped") &&
                      !std::ranges::all_of(stopped_, &Process::exited);
      ++verdict_.faults[fault.substr(0, fault.find(':'))];
      disturbed_at_ = dice_.now();
      training_.log("FAULT " + fault);
      if (dice_.OneIn(4)) Arm(absl::Milliseconds(dice_.OneIn(2) ? 3 : 3000));
    });
  }

  void OnRound() {
    if (dice_.OneIn(workers_.size())) Arm(absl::Milliseconds(dice_.OneIn(8) ? 1500 : 4));
  }

  template <typename T>
  T Any(const std::vector<T>& all) {
    return all.empty() ? nullptr : all[dice_.Below(all.size())];
  }

  // Returns what it did, which may be nothing. Once workers may be leaving, none that comes back
  // would find the job.
  std::string Strike() {
    if (shape_.reshards && !ending_ && dice_.OneIn(3)) return Reshard();
    switch (dice_.Below(ending_ ? 5 : 12)) {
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
    if (dice_.OneIn(2)) return Freeze(*relay, "a relay");
    relay->Kill();
    std::erase(relays_, relay);
    dice_.After(absl::Milliseconds(2), [this, relay] {
      Later(absl::Seconds(4), [this, relay] { StartRelay(relay->node()); });
    });
    return "a relay dies: " + relay->node();
  }

  std::string CutLink() {
    const bool trunk = shape_.topology && !dice_.OneIn(4);
    if (!trunk && Members().empty()) return "";
    const std::string a = trunk ? absl::StrCat("leaf", dice_.Below(2)) : Any(Members())->node();
    const std::string b = trunk ? absl::StrCat("spine", dice_.Below(2)) : Any(Members())->node();
    cluster_.Cut(a, b);
    Later(absl::Seconds(10), [this, a, b] { cluster_.Mend(a, b); }, false);
    return absl::StrCat("a link is cut: ", a, " to ", b);
  }

  std::string ResetConnection() {
    if (Members().empty()) return "";
    Process& victim = *Any(Members());
    if (victim.frozen() || victim.exited()) return "";
    if (ending_ || dice_.OneIn(2)) {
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
    cluster_.KillScheduler();
    Later(absl::Seconds(6), [this] { cluster_.StartScheduler(); }, false);
    return "the scheduler dies";
  }

  std::string StrikeWorker() {
    Trainee* worker = Any(workers_);
    if (worker == nullptr || worker->process().frozen()) return "";
    if (dice_.OneIn(3)) return Freeze(worker->process(), "a worker");
    const Rank rank = worker->setup().rank;
    worker->process().Kill();
    workers_[rank] = nullptr;
    const bool for_good = rank >= shape_.options.min_workers() && dice_.OneIn(3);
    if (!for_good)
      dice_.After(absl::Milliseconds(2),
                  [this, rank] { Later(absl::Seconds(5), [this, rank] { StartWorker(rank); }); });
    return absl::StrCat(for_good ? "a worker dies for good" : "a worker dies and returns",
                        ": rank ", rank);
  }

  // Some of the old ones live on until they are superseded.
  std::string RestartWorkers() {
    ++attempt_;
    for (Rank rank = 0; rank < workers_.size(); ++rank) {
      if (const Trainee* old = std::exchange(workers_[rank], nullptr);
          old != nullptr && !dice_.OneIn(4))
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
    wish.mutable_reshard()->set_shards(1 + dice_.Below(3));
    if (dice_.OneIn(3)) wish.mutable_reshard()->set_drain(Any(servers_)->node());
    Later(absl::Milliseconds(5), [this, wish] { cluster_.Tell(wish); });
    return absl::StrCat("the shards are to change: to ", wish.reshard().shards());
  }

  // Without a checkpoint, a shard may go only while its standby is known to have its state.
  std::string StrikeServer() {
    Process* server = Any(servers_);
    const proto::Status status = cluster_.Peek();
    const bool covered = Calm() && status.jobs_size() == 1 && status.jobs(0).state() == "running" &&
                         std::cmp_equal(std::ranges::count_if(status.jobs(0).members(),
                                                              &proto::Status::Member::standby),
                                        status.jobs(0).options().shards());
    if (server == nullptr || server->frozen() || server->exited() ||
        (!covered && ListCheckpoints(folder_).value_or(std::vector<uint64_t>()).empty()))
      return "";
    may_go_back_ |= !covered;
    const std::string what = covered ? "a server with a standby" : "a server with a checkpoint";
    const uint64_t how = dice_.Below(4);
    if (how == 0) return Freeze(*server, what);
    how == 1 ? server->Run([server] { server->member().Stop(); }) : server->Kill();
    std::erase(servers_, server);
    if (how == 1) stopped_.push_back(server);
    Later(absl::Seconds(4), [this] { StartServer(); });
    return absl::StrCat(what, how == 1 ? " is stopped: " : " dies: ", server->node());
  }

  // Checks.

  void OnMessage(const Process& to, const proto::SchedulerMessage& message) {
    if (message.has_halt() && dice_.OneIn(12)) Arm(absl::Milliseconds(3));
    if (message.has_load() && training_.finished > 0) {
      if (!may_go_back_) Fail("it went back to a checkpoint though no state was lost");
      training_.finished = training_.saved;
      training_.lineage = UINT64_MAX;
    }
    if (message.has_scatter()) ++training_.seen["a move"];
    if (message.has_fetch()) ++training_.seen["a fetch"];
    if (!message.has_start()) return;
    const proto::Charter& charter = message.start().charter();
    if (const std::pair id(charter.job(), charter.epoch()); std::exchange(charter_id_, id) != id) {
      if (charter.round() + (charter.repair() ? 1 : 0) < training_.finished)
        Fail(absl::StrCat("round ", training_.finished - 1, " was lost"));
      if (!charter.has_veterans()) ++lineage_;
      training_.lineage = lineage_;
    }
    for (Trainee& trainee : trainees_) {
      if (&trainee.process() == &to) trainee.lineage = training_.lineage;
    }
  }

  void CheckEnd() {
    dice_.RunFor(absl::Seconds(2));
    for (const Process* member : Members()) {
      if (!member->outcome().value_or(absl::UnknownError("")).ok())
        Fail("a member ended badly" + DescribeJob());
    }
    for (const Process* server : stopped_) {
      if (!server->exited()) Fail("a server did not stop");
    }
    // Late gradients may add rounds, and the last results that a worker sees may be stale.
    const bool rolls = CallsRoll(shape_.options);
    if (training_.finished + shape_.options.staleness() < training_.last_round ||
        (!rolls && training_.finished > training_.last_round))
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
    if (shape_.checkpoints && !rolls) Fail(CheckLastCheckpoint());
  }

  std::string CheckLastCheckpoint() {
    std::vector<float> common(training_.oracle.model().tensors[kCommon].elements());
    absl::StatusOr<CheckpointReader> reader =
        CheckpointReader::Open(folder_ / FolderName(training_.last_round));
    if (!reader.ok()) return absl::StrCat("the last checkpoint: ", reader.status().message());
    for (const ShardIndex::Piece& piece : reader->PiecesOf(kCommon)) {
      const absl::Status status =
          reader->Read(piece, kValues, [&](uint64_t offset, std::string_view bytes) {
            std::memcpy(&common[piece.block.offset + offset / sizeof(float)], bytes.data(),
                        bytes.size());
            return absl::OkStatus();
          });
      if (!status.ok()) return std::string(status.message());
    }
    return training_.oracle.CheckSaved(training_.last_round, common);
  }

  const Shape shape_;
  const std::function<void(std::string_view)> log_;
  // In memory where possible, since every checkpoint syncs.
  const fs::path folder_ =
      (access("/dev/shm", W_OK) == 0 ? fs::path("/dev/shm") : fs::temp_directory_path()) /
      absl::StrCat("banyan-ordeal-", absl::BytesToHexString(ClusterKey::Nonce()));
  Verdict verdict_;
  Training training_;
  std::deque<Trainee> trainees_;
  Cluster cluster_;
  Timeline& dice_ = cluster_.timeline;
  std::vector<Process*> relays_;
  std::vector<Process*> servers_;
  std::vector<Process*> stopped_;
  std::vector<Trainee*> workers_;  // By rank.
  uint32_t servers_started_ = 0;
  uint32_t attempt_ = 0;
  uint64_t faults_left_ = 0;
  int repairs_ = 0;  // That have yet to be made.
  absl::Time disturbed_at_;
  bool armed_ = false;
  bool ending_ = false;
  bool may_go_back_ = false;
  std::pair<uint64_t, uint64_t> charter_id_;
  uint64_t lineage_ = 0;
};

}  // namespace

Verdict RunOrdeal(uint64_t seed, const std::function<void(std::string_view)>& log) {
  return Ordeal(seed, log).Run();
}

}  // namespace banyan::sim
