#include "worker/client.h"

#include <set>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "net/control/registration.h"
#include "net/io/signals_blocked.h"
#include "worker/join_options.h"

namespace banyan::worker {
namespace {

constexpr size_t kMaxUnfinished = 16;
constexpr size_t kMaxLookups = 256;

std::shared_ptr<const Pending::Watch> WatchFor(std::shared_ptr<Mailbox> mailbox,
                                               absl::Duration timeout) {
  return std::make_shared<Pending::Watch>(
      timeout, [mailbox = std::move(mailbox)](absl::Duration waited) {
        mailbox->PostUrgently(
            [waited](WorkerMember& member) { member.CheckStall(net::MonotonicNow(), waited); });
      });
}

absl::StatusOr<std::vector<gpu::Device*>> OpenPlaces(const model::Model& model,
                                                     std::span<const Client::Local> locals) {
  std::vector<gpu::Device*> places(locals.size());
  for (size_t index = 0; index < locals.size(); ++index) {
    const std::optional<int>& ordinal = locals[index].gpu;
    if (!ordinal) continue;
    if (!kernels::IsComputable(model.tensors[index].type))
      return Invalid("tensor ", Quoted(model.tensors[index].name),
                     " must be in host memory, for its type");
    BANYAN_ASSIGN_OR_RETURN(
        places[index],
        WithContext(gpu::Device::Open(*ordinal), "tensor " + Quoted(model.tensors[index].name)));
  }
  return places;
}

absl::StatusOr<net::IndexSet> FindMerged(const model::Model& model,
                                         std::span<const Client::Local> locals,
                                         const net::JobOptions& options) {
  const std::string_view obstacle = options.staleness() > 0            ? "--staleness"
                                    : options.asynchronous()           ? "--asynchronous"
                                    : options.carries_late_gradients() ? "--late carry"
                                                                       : "";
  net::IndexSet merged;
  for (uint32_t index = 0; index < locals.size(); ++index) {
    if (!locals[index].merged) continue;
    if (!kernels::IsComputable(model.tensors[index].type))
      return Invalid("tensor ", Quoted(model.tensors[index].name),
                     " cannot be local, for its type");
    if (!model.tensors[index].has_initial_value)
      return Invalid("tensor ", Quoted(model.tensors[index].name),
                     " is local, and so needs an initial value");
    if (!obstacle.empty()) {
      return Invalid("local steps cannot go with ", obstacle,
                     ", under which merges that start from the same values would add up");
    }
    merged.Add(index);
  }
  return merged;
}

absl::StatusOr<std::vector<CallChecker::Admitted>> AdmitPlaces(
    const model::Model& model, std::span<const Client::Local> locals, CallChecker checker) {
  std::vector<CallChecker::Admitted> admitted;
  for (size_t index = 0; index < locals.size(); ++index) {
    const std::optional<CallerBuffer>& place = locals[index].place;
    if (!place) continue;
    BANYAN_ASSIGN_OR_RETURN(admitted.emplace_back(),
                            checker.Admit(CallKind::kPull, model.tensors[index].name, *place));
  }
  return admitted;
}

void AnnounceResume(const proto::Membership& membership, Rank rank, uint64_t rounds) {
  const bool restored = !membership.checkpoint().empty();
  if (membership.has_veterans() || rank != net::RanksOf(membership).front() ||
      (rounds == 0 && !restored))
    return;
  Log(absl::StrCat("the job goes on after ", Counted(rounds, "round"), ", from ",
                   restored ? "the checkpoint " + Printable(membership.checkpoint())
                            : "the state that its shards hold"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Client::Join(const Settings& settings) {
  BANYAN_ASSIGN_OR_RETURN(const proto::Registration registration, ReadWorkerRegistration(settings));
  BANYAN_ASSIGN_OR_RETURN(const net::MemberOptions options, ReadMemberOptions(settings));
  std::unique_ptr<TraceFile> trace;
  if (const std::string path = settings.Text("trace"); !path.empty()) {
    BANYAN_ASSIGN_OR_RETURN(trace, TraceFile::Open(path));
  }
  BANYAN_ASSIGN_OR_RETURN(std::unique_ptr<net::MemberRuntime> runtime, ConnectRuntime(options));
  std::unique_ptr<Client> client(new Client(std::move(runtime), registration, std::move(trace)));
  absl::Status joined = client->joined_->Wait();
  if (joined.ok()) return client;
  client->Abort();
  return joined;
}

Client::Client(std::unique_ptr<net::MemberRuntime> runtime, const proto::Registration& registration,
               std::unique_ptr<TraceFile> trace)
    : rank_(registration.rank()),
      workers_(net::JobOptions::Of(registration.options()).workers()),
      runtime_(std::move(runtime)),
      mailbox_(std::make_shared<Mailbox>()),
      watch_(WatchFor(mailbox_, absl::Milliseconds(registration.timeout_ms()))),
      joined_(NewPending()),
      ended_(NewPending()),
      options_(net::JobOptions::Of(registration.options())),
      member_(runtime_->context(), registration, Completing(joined_)) {
  mailbox_->Open(runtime_->loop(), member_);
  if (trace) member_.meter().StartTracing();
  const net::SignalsBlocked blocked;
  thread_ = std::thread([this, trace = std::move(trace)] {
    pthread_setname_np(pthread_self(), "banyan-worker");
    const absl::Status outcome = runtime_->Run(member_);
    if (const auto& rounds = member_.meter().traces(); !rounds.empty()) {
      const absl::Status written =
          trace->Add(member_.job(), rank_, runtime_->context().node, rounds);
      if (!written.ok()) Log(absl::StrCat("warning: --trace: ", written.message()));
    }
    mailbox_->OnLoopStopped();
    ended_->Complete(outcome);
  });
}

Client::~Client() {
  if (IsInterrupted(Close())) Abort();
  thread_.join();
}

// The job may go back while the values are still being handed over, and then they are fetched anew.
absl::Status Client::Declare(const model::Model& model, std::span<const Local> locals) {
  absl::Status status = DeclareOnce(model, locals);
  while (IsRewound(status)) status = DeclareOnce(model, locals);
  return status;
}

absl::Status Client::DeclareOnce(const model::Model& model, std::span<const Local> locals) {
  BANYAN_RETURN_IF_ERROR(Validate(model));
  BANYAN_ASSIGN_OR_RETURN(const std::vector<gpu::Device*> places, OpenPlaces(model, locals));
  BANYAN_ASSIGN_OR_RETURN(auto admitted, AdmitPlaces(model, locals, CallChecker(model, places)));
  BANYAN_ASSIGN_OR_RETURN(const net::IndexSet merged, FindMerged(model, locals, options_));
  for (const gpu::Device* device : std::set(places.begin(), places.end())) {
    if (device != nullptr) runtime_->SettleNear(device->pci_address());
  }
  Declaration declaration{.model = model, .devices = places, .merged = merged};
  BANYAN_ASSIGN_OR_RETURN(declaration.gpus,
                          GpuTensors::Create(model, options_.codecs(), places, runtime_->pools()));
  const PendingPtr declared = NewPending();
  Completion done = [this, declared](const absl::Status& status) {
    if (status.ok() && member_.rounds() != nullptr) {
      round_ = member_.next_round();
      origin_ = member_.joined_others()      ? Origin::kUnderWay
                : member_.rounds()->seeded() ? Origin::kRank
                                             : Origin::kShards;
      keeps_checkpoints_ = member_.keeps_checkpoints();
      NoteProgress();
      // A program that reaches into the shards' state decides for itself whether it counts.
      if (!member_.rounds()->model().state_access)
        AnnounceResume(member_.membership(), rank_, round_);
    }
    declared->Complete(status);
  };
  std::unique_lock lock(mutex_);
  std::optional<CallChecker> earlier = std::move(checker_);
  checker_.reset();
  for (auto& [call, ready] : admitted) {
    declaration.places.push_back(std::move(call));
    if (ready != nullptr) mailbox_->Post([](WorkerMember& /*member*/) {}, std::move(ready));
  }
  mailbox_->Post(
      [declaration = std::move(declaration), done = std::move(done)](WorkerMember& member) mutable {
        member.Declare(std::move(declaration), std::move(done));
      });
  lock.unlock();
  absl::Status status = declared->Wait();
  // The member must let go of the caller's buffers.
  if (IsInterrupted(status)) Abort();
  lock.lock();
  if (status.ok()) {
    checker_.emplace(model, places, merged);
    refused_in_round_ = absl::OkStatus();
  } else if (earlier) {
    checker_.emplace(*std::move(earlier));
  }
  return status;
}

void Client::NoteProgress() {
  const ConsistencyPolicy* policy = member_.policy();
  if (policy == nullptr) return;
  version_ = policy->version();
  if (options_.may_skip_workers()) round_ = version_.load();
  const std::lock_guard lock(attendance_mutex_);
  attendance_ = policy->attendance();
}

RoundAttendance Client::attendance() const {
  const std::lock_guard lock(attendance_mutex_);
  return attendance_;
}

PendingPtr Client::Add(CallKind kind, std::string_view tensor, const CallerBuffer& buffer,
                       Rank root) {
  const std::lock_guard lock(mutex_);
  if (closed_ || !checker_) return Refuse(OutOfTurn());
  absl::StatusOr<CallChecker::Admitted> admitted = checker_->Admit(kind, tensor, buffer);
  if (!admitted.ok()) return Refuse(admitted.status());
  PendingPtr pending = NewPending();
  admitted->call.done = Completing(pending);
  admitted->call.root = root;
  mailbox_->Post([call = std::move(admitted->call)](
                     WorkerMember& member) mutable { member.Add(std::move(call)); },
                 std::move(admitted->ready));
  return pending;
}

PendingPtr Client::Broadcast(std::string_view tensor, const CallerBuffer& buffer, int root) {
  if (root < 0 || std::cmp_greater_equal(root, workers_))
    return RefuseCall(
        Invalid("a broadcast's root must be a rank below ", workers_, ", not ", root));
  return Add(
      std::cmp_equal(root, rank_) ? CallKind::kBroadcastFromHere : CallKind::kBroadcastToHere,
      tensor, buffer, root);
}

PendingPtr Client::RefuseCall(const absl::Status& status) {
  const std::lock_guard lock(mutex_);
  return Refuse(status);
}

PendingPtr Client::PushRows(std::string_view table, std::span<const uint64_t> keys,
                            const CallerBuffer& gradients) {
  const std::lock_guard lock(mutex_);
  if (closed_ || !checker_) return Refuse(OutOfTurn());
  const absl::StatusOr<CallChecker::Table> known =
      checker_->AdmitRows(true, table, keys, gradients);
  if (!known.ok()) return Refuse(known.status());
  Call call{.kind = CallKind::kPushRows,
            .tensor = known->index,
            .done = [](const absl::Status&) {},
            .rows = std::make_shared<RowBatch>(keys, static_cast<const float*>(gradients.data),
                                               known->width)};
  mailbox_->Post(
      [call = std::move(call)](WorkerMember& member) mutable { member.Add(std::move(call)); });
  return std::make_shared<Pending>(absl::OkStatus());
}

PendingPtr Client::LookUp(std::string_view table, std::span<const uint64_t> keys,
                          const CallerBuffer& rows) {
  std::unique_lock lock(mutex_);
  if (absl::Status room = AwaitRoomForRequest(lock); !room.ok())
    return std::make_shared<Pending>(room);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): AwaitRoomForRequest has checked it.
  const absl::StatusOr<CallChecker::Table> known = checker_->AdmitRows(false, table, keys, rows);
  if (!known.ok()) return std::make_shared<Pending>(known.status());
  PendingPtr pending = lookups_.emplace_back(NewPending());
  Lookup lookup{known->index, DistinctKeys(keys), static_cast<float*>(rows.data),
                Completing(pending)};
  mailbox_->Post([lookup = std::move(lookup)](WorkerMember& member) mutable {
    member.LookUp(std::move(lookup));
  });
  return pending;
}

PendingPtr Client::Access(std::string_view name, StateCall call) {
  std::unique_lock lock(mutex_);
  absl::Status status = AwaitRoomForRequest(lock);
  if (status.ok() && checker_) status = checker_->AdmitState(name, call);
  if (!status.ok()) return std::make_shared<Pending>(status);
  PendingPtr pending = lookups_.emplace_back(NewPending());
  call.done = Completing(pending);
  mailbox_->Post(
      [call = std::move(call)](WorkerMember& member) mutable { member.Access(std::move(call)); });
  return pending;
}

absl::Status Client::AwaitRoomForRequest(std::unique_lock<std::mutex>& lock) {
  BANYAN_RETURN_IF_ERROR(Drain(rounds_, 0, lock));
  BANYAN_RETURN_IF_ERROR(Drain(lookups_, kMaxLookups - 1, lock));
  return closed_ || !checker_ ? OutOfTurn() : absl::OkStatus();
}

absl::Status Client::Prepare(std::string_view what,
                             absl::AnyInvocable<void(WorkerMember&)> change) {
  const std::lock_guard lock(mutex_);
  if (closed_ || !checker_) return OutOfTurn();
  BANYAN_RETURN_IF_ERROR(checker_->CheckNothingSent(what));
  mailbox_->Post(std::move(change));
  return absl::OkStatus();
}

absl::Status Client::SetSamples(double samples) {
  if (!(samples >= 1e-3 && samples <= 1e12))
    return Invalid("the samples must lie between 0.001 and 1e12, not ", samples);
  return Prepare("the samples cannot change", [samples](WorkerMember& member) {
    member.SetSamples(static_cast<float>(samples));
  });
}

absl::Status Client::SetLearningRate(size_t group, double rate) {
  const std::lock_guard lock(mutex_);
  return closed_ || !checker_ ? OutOfTurn() : Post(group, checker_->AdmitLearningRate(group, rate));
}

absl::Status Client::SetOptimizer(size_t group, const kernels::OptimizerSettings& settings) {
  const std::lock_guard lock(mutex_);
  return closed_ || !checker_ ? OutOfTurn()
                              : Post(group, checker_->AdmitOptimizer(group, settings));
}

absl::Status Client::Post(size_t group,
                          const absl::StatusOr<kernels::OptimizerSettings>& admitted) {
  if (!admitted.ok()) return admitted.status();
  mailbox_->Post([group, settings = *admitted](WorkerMember& member) {
    member.SetOptimizer(group, settings);
  });
  return absl::OkStatus();
}

absl::Status Client::SetIntent(net::RoundIntent intent) {
  if (intent.summary.size() > net::kMaxPayloadBytes / 2)
    return Invalid("a round's intent is too long");
  return Prepare("a round's intent cannot change",
                 [intent = std::move(intent)](WorkerMember& member) mutable {
                   member.SetIntent(std::move(intent));
                 });
}

absl::Status Client::MakeRoundExact() {
  return Prepare("a round cannot become exact",
                 [](WorkerMember& member) { member.MakeRoundExact(); });
}

absl::Status Client::Follow() {
  return Prepare("a worker cannot follow", [](WorkerMember& member) { member.Follow(); });
}

PendingPtr Client::EndRound() {
  std::unique_lock lock(mutex_);
  absl::Status room = Drain(lookups_, 0, lock);
  room.Update(Drain(unfinished_, kMaxUnfinished - 1, lock));
  if (!room.ok()) return std::make_shared<Pending>(room);
  if (closed_ || !checker_) return std::make_shared<Pending>(OutOfTurn());
  checker_->EndRound();
  ++round_;
  PendingPtr pending = unfinished_.emplace_back(NewPending());
  rounds_ = {pending};
  Completion done = [this, pending, refused = std::exchange(refused_in_round_, absl::OkStatus())](
                        const absl::Status& status) {
    if (status.ok() || IsTableFull(status)) NoteProgress();
    pending->Complete(status.ok() ? refused : status);
  };
  mailbox_->Post(
      [done = std::move(done)](WorkerMember& member) mutable { member.EndRound(std::move(done)); });
  return pending;
}

PendingPtr Client::Barrier() { return Enqueue(&WorkerMember::Barrier); }

PendingPtr Client::Checkpoint() { return Enqueue(&WorkerMember::Checkpoint); }

PendingPtr Client::Enqueue(void (WorkerMember::*call)(Completion)) {
  std::unique_lock lock(mutex_);
  if (absl::Status room = Drain(unfinished_, kMaxUnfinished - 1, lock); !room.ok())
    return std::make_shared<Pending>(room);
  if (closed_ || !checker_) return std::make_shared<Pending>(OutOfTurn());
  PendingPtr pending = unfinished_.emplace_back(NewPending());
  Completion done = [this, pending, call](const absl::Status& status) {
    // Where rounds may skip workers, a barrier takes a round.
    if (status.ok() && options_.may_skip_workers() && call == &WorkerMember::Barrier)
      NoteProgress();
    pending->Complete(status);
  };
  mailbox_->Post([call, done = std::move(done)](WorkerMember& member) mutable {
    (member.*call)(std::move(done));
  });
  return pending;
}

absl::Status Client::Close() {
  {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(closed_, true)) mailbox_->Post([](WorkerMember& member) { member.Stop(); });
  }
  return ended_->Wait();
}

void Client::Abort() {
  mailbox_->PostUrgently([](WorkerMember& member) { member.Abort(); });
  while (!ended_->done()) ended_->Wait().IgnoreError();
}

bool Client::IsAwaited() {
  const auto answer = std::make_shared<Pending>();
  mailbox_->Post([answer](WorkerMember& member) {
    const bool awaited =
        member.rounds() != nullptr && member.rounds()->begun_by_others() != nullptr;
    answer->Complete(awaited ? absl::OkStatus() : absl::CancelledError());
  });
  return answer->Wait().ok();
}

absl::Status Client::OutOfTurn() const {
  return Invalid(closed_ ? "the worker has been closed" : "call Declare first");
}

PendingPtr Client::Refuse(const absl::Status& status) {
  refused_in_round_.Update(status);
  return std::make_shared<Pending>(status);
}

absl::Status Client::Drain(std::deque<PendingPtr>& queue, size_t most,
                           std::unique_lock<std::mutex>& lock) {
  while (true) {
    std::erase_if(queue, [](const PendingPtr& pending) { return pending->done(); });
    if (queue.size() <= most) return absl::OkStatus();
    const PendingPtr oldest = queue.front();
    lock.unlock();
    const absl::Status status = oldest->Wait();
    lock.lock();
    if (IsInterrupted(status)) return Interrupted();
  }
}

}  // namespace banyan::worker
