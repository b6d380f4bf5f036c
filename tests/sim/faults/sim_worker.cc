#include "tests/sim/faults/sim_worker.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "base/random.h"

namespace banyan::sim {

SimWorker::SimWorker(Cluster& cluster, Training& training, const WorkerSetup& setup)
    : timeline_(cluster.timeline), training_(training), setup_(setup) {
  process_ = &cluster.AddWorker(setup, Then(&SimWorker::Declare));
}

Completion SimWorker::Then(void (SimWorker::*next)(), absl::Duration pause) {
  WatchWait(++waits_, setup_.timeout);
  return [this, next, pause](const absl::Status& status) {
    ++waits_;
    if (process_->exited() || (!status.ok() && !worker::IsRewound(status))) return;
    if (!status.ok())
      training_.log(absl::StrCat("rank ", setup_.rank, " is rewound: ", status.message()));
    if (const worker::ConsistencyPolicy* policy = process_->worker().policy()) {
      if (next == &SimWorker::OnDeclared || (next == &SimWorker::OnRoundDone && status.ok())) {
        const uint64_t loaded_in = process_->worker().membership().loaded_in();
        if (std::exchange(loaded_in_, loaded_in) != loaded_in && next == &SimWorker::OnRoundDone &&
            training_.restarts[loaded_in] < had_)
          Report("the job has lost rounds that it had, and it was not told");
        had_ = policy->version();
      }
      attendance_ = policy->attendance();
      version_ = policy->version();
      seen_lineage_ = lineage;
      if (next == &SimWorker::OnDeclared) round_ = process_->worker().next_round();
      if (next == &SimWorker::OnRoundDone && status.ok() && fetching &&
          attendance_.throughout.empty())
        Report("it is detached, and its attendance is empty");
      if (next == &SimWorker::OnRoundDone && lineage == training_.lineage)
        training_.finished = std::max(training_.finished, version_);
    }
    timeline_.After(pause + timeline_.UpTo(absl::Microseconds(300)),
                    [this, step = status.ok() ? next : &SimWorker::Declare] {
                      process_->Run([this, step] { (this->*step)(); });
                    });
  };
}

void SimWorker::WatchWait(uint64_t wait, absl::Duration delay) {
  timeline_.After(delay, [this, wait] {
    process_->Run([this, wait] {
      if (waits_ != wait) return;
      process_->worker().CheckStall(timeline_.now(), absl::InfiniteDuration());
      WatchWait(wait, absl::Seconds(1));
    });
  });
}

void SimWorker::Request(worker::CallGate<worker::WorkerMember>::Request request) {
  if (process_->worker().busy()) ++training_.seen["a call that waits for copies"];
  process_->worker().gate().Submit(std::move(request), nullptr);
}

void SimWorker::Report(std::string_view problem) {
  if (problem.empty() || !training_.problem.empty()) return;
  training_.problem = absl::StrCat("rank ", setup_.rank, ", round ", round_, ": ", problem);
}

void SimWorker::Declare() {
  worker::Declaration declaration{.model = training_.oracle.model()};
  for (uint32_t role = 0; role < kRoles; ++role) {
    values_[role] = role == kCommon
                        ? training_.oracle.Initial()
                        : std::vector<float>(declaration.model.tensors[role].elements());
    if (role != kReduced)
      declaration.places.push_back({worker::CallKind::kPull, role, values_[role].data()});
  }
  if (training_.oracle.shape().merges)
    declaration.merged = net::IndexSet::Range(kCommon, kStepped + 1);
  Request([declaration = std::move(declaration),
           done = Then(&SimWorker::OnDeclared)](worker::WorkerMember& worker) mutable {
    worker.Declare(std::move(declaration), std::move(done));
  });
}

void SimWorker::OnDeclared() {
  training_.log(absl::StrCat("rank ", setup_.rank, " goes on from round ", round_));
  Report(training_.oracle.CheckDeclared(round_, values_[kCommon]));
  first_ = true;
  if (training_.oracle.shape().weighted)
    process_->worker().SetSamples(training_.oracle.SamplesOf(setup_.rank));
  BeginRound();
}

// The pauses let long faults pass in few rounds.
void SimWorker::BeginRound() {
  if (round_ >= training_.last_round) return Linger();
  absl::Duration pause =
      RandomBits(7, round_) % 4 == 0 ? absl::ZeroDuration() : absl::Milliseconds(1500);
  const bool skips = setup_.options.may_skip_workers();
  if ((skips || setup_.options.staleness() > 0) && timeline_.OneIn(setup_.rank == 0 ? 2 : 8))
    pause += timeline_.UpTo(absl::Seconds(timeline_.OneIn(2) ? 0.01 : 6));
  Completion go_on =
      Then(training_.oracle.shape().tables ? &SimWorker::LookUp : &SimWorker::MakeCalls, pause);
  // Where rounds may skip workers, barriers pair off by their order, so any will do.
  const bool barrier = training_.barriers && (!skips || timeline_.OneIn(6));
  barrier ? process_->worker().Barrier(std::move(go_on)) : go_on(absl::OkStatus());
}

// A program may read its state a few times after its last round, while the others leave.
void SimWorker::Linger() {
  if (!training_.oracle.shape().reads_state) return Leave();
  if (timeline_.OneIn(3))
    return Then(&SimWorker::Leave, timeline_.UpTo(absl::Milliseconds(2)))(absl::OkStatus());
  std::ranges::fill(values_[kCommon], NAN);
  process_->worker().Access({.part = net::StatePart::kValues,
                             .data = std::as_writable_bytes(std::span(values_[kCommon])),
                             .owner = kCommon,
                             .done = Then(&SimWorker::OnStateRead)});
}

void SimWorker::Leave() { process_->worker().Stop(); }

void SimWorker::OnStateRead() {
  ++training_.seen["a read of the state"];
  Report(training_.oracle.CheckSaved(training_.last_round, values_[kCommon]));
  Linger();
}

void SimWorker::LookUp() {
  const std::vector<uint64_t> keys = training_.oracle.Keys(round_);
  rows_.assign(training_.oracle.RowGradients(round_).size(), NAN);
  process_->worker().LookUp({training_.oracle.TableToRead(), worker::DistinctKeys(keys),
                             rows_.data(), Then(&SimWorker::MakeCalls)});
}

void SimWorker::MakeCalls() {
  training_.on_round();
  before_ = values_;
  for (uint32_t role = 0; role < kRoles; ++role) {
    inputs_[role] = training_.oracle.Input(TensorRole{role}, round_, setup_.rank);
    std::ranges::fill(values_[role], NAN);
  }
  const Rank storer = setup_.options.may_skip_workers() ? 0 : training_.oracle.StorerIn(round_);
  const auto add = [&](worker::CallKind kind, TensorRole role, Values& buffers) {
    const auto place = calls_.begin() + static_cast<int64_t>(timeline_.Below(calls_.size() + 1));
    calls_.insert(place, worker::Call{kind, role, buffers[role].data(), [](const absl::Status&) {},
                                      nullptr, storer});
  };
  Oracle& oracle = training_.oracle;
  for (const TensorRole role : {kCommon, kStepped}) {
    if (oracle.shape().merges) {
      // The local steps go the way that the gradient would, so a merge must give the same result.
      std::ranges::transform(before_[role], inputs_[role], values_[role].begin(), std::minus());
      add(worker::CallKind::kMerge, role, values_);
      ++training_.seen["a merge"];
    } else {
      add(worker::CallKind::kPush, role, inputs_);
      add(worker::CallKind::kPull, role, values_);
    }
  }
  if (oracle.shape().tables) {
    Report(oracle.CheckRows(round_, first_, rows_));
    calls_.push_back({.kind = worker::CallKind::kPushRows,
                      .done = [](const absl::Status&) {},
                      .rows = std::make_shared<worker::RowBatch>(oracle.Keys(round_),
                                                                 oracle.RowGradients(round_).data(),
                                                                 oracle.model().tables[0].width)});
  }
  if (oracle.shape().steps_only) return NextCall();
  values_[kReduced] = inputs_[kReduced];
  add(worker::CallKind::kAllReduce, kReduced, values_);
  if (training_.broadcasts) {
    if (storer == setup_.rank) values_[kStored] = inputs_[kStored];
    add(storer == setup_.rank ? worker::CallKind::kBroadcastFromHere
                              : worker::CallKind::kBroadcastToHere,
        kStored, values_);
    calls_.back().root = storer;
  } else {
    if (storer == setup_.rank) add(worker::CallKind::kStore, kStored, inputs_);
    add(worker::CallKind::kPull, kStored, values_);
  }
  NextCall();
}

void SimWorker::NextCall() {
  for (; !calls_.empty(); calls_.pop_back()) {
    if (timeline_.OneIn(4)) return Then(&SimWorker::NextCall)(absl::OkStatus());
    Request([call = std::move(calls_.back())](worker::WorkerMember& worker) mutable {
      worker.Add(std::move(call));
    });
  }
  training_.ended[setup_.rank] = std::max(training_.ended[setup_.rank], round_ + 1);
  Request([done = Then(&SimWorker::OnRoundDone)](worker::WorkerMember& worker) mutable {
    worker.EndRound(std::move(done));
  });
}

// It judges by what the other programs have done, and not by what the library says.
void SimWorker::CheckLead() {
  if (setup_.options.may_skip_workers()) {
    if (!attendance_.throughout.Contains(setup_.rank))
      ++training_.seen["a dropped gradient"];
    else if (version_ > round_ + 1 && !training_.barriers)
      ++training_.seen["a carried gradient"];
    return;
  }
  const uint32_t staleness = setup_.options.staleness();
  for (const auto& [rank, ended] : training_.ended) {
    if (!attendance_.throughout.Contains(rank)) continue;
    if (ended + staleness <= round_) Report(absl::StrCat("it is too far ahead of rank ", rank));
    if (staleness > 0 && ended + staleness == round_ + 1) ++training_.seen["the greatest lead"];
  }
}

void SimWorker::OnRoundDone() {
  Report(training_.oracle.CheckRound(
      {setup_.rank, round_, version_, seen_lineage_, std::exchange(first_, false)}, attendance_,
      before_, values_));
  finished_at_ = timeline_.now();
  training_.log(absl::StrCat("rank ", setup_.rank, " has finished round ", round_));
  CheckLead();
  round_ = setup_.options.may_skip_workers() ? version_ : round_ + 1;
  if (!training_.checkpoints || !timeline_.OneIn(12)) return BeginRound();
  process_->worker().Checkpoint(
      [this, go_on = Then(&SimWorker::BeginRound)](const absl::Status& status) mutable {
        if (status.ok()) training_.saved = std::max(training_.saved, round_);
        go_on(worker::IsRewound(status) ? status : absl::OkStatus());
      });
}

}  // namespace banyan::sim
