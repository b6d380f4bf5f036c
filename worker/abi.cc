#include "banyan/abi.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "banyan/types.h"
#include "base/collect.h"
#include "base/status.h"
#include "worker/abi_support.h"
#include "worker/client.h"
#include "worker/join_options.h"
#include "worker/launcher.h"

struct banyan_worker {
  std::unique_ptr<banyan::worker::Client> client;
};

namespace banyan::worker {
namespace {

Status::Code PublicCode(const absl::Status& status) {
  if (IsRewound(status)) return Status::Code::kRewound;
  if (IsTableFull(status)) return Status::Code::kTableFull;
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return Status::Code::kOk;
    case absl::StatusCode::kInvalidArgument:
      return Status::Code::kInvalidArgument;
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnauthenticated:
      return Status::Code::kPermissionDenied;
    case absl::StatusCode::kDeadlineExceeded:
      return Status::Code::kTimeout;
    default:
      return Status::Code::kFailed;
  }
}

kernels::OptimizerSettings OptimizerOf(const banyan_optimizer& optimizer) {
  return {.kind = Narrowed<kernels::OptimizerSettings::Kind>(optimizer.kind),
          .learning_rate = optimizer.learning_rate,
          .weight_decay = optimizer.weight_decay,
          .momentum = optimizer.momentum,
          .dampening = optimizer.dampening,
          .nesterov = optimizer.nesterov,
          .beta1 = optimizer.beta1,
          .beta2 = optimizer.beta2,
          .epsilon = optimizer.epsilon,
          .rate_decay = optimizer.learning_rate_decay,
          .initial_sum = optimizer.initial_accumulator};
}

model::TableSpec TableOf(const banyan_table& table) {
  return {{table.name, table.name_size},   table.width, NarrowedIndex(table.group),
          static_cast<float>(table.scale), table.seed,  table.max_bytes};
}

std::optional<CallKind> CallKindOf(int kind) {
  switch (kind) {
    case BANYAN_PUSH:
      return CallKind::kPush;
    case BANYAN_PULL:
      return CallKind::kPull;
    case BANYAN_ALL_REDUCE:
      return CallKind::kAllReduce;
    case BANYAN_STORE:
      return CallKind::kStore;
    case BANYAN_MERGE:
      return CallKind::kMerge;
    case BANYAN_PUSH_SHARED:
      return CallKind::kPushShared;
    case BANYAN_STEP_HELD:
      return CallKind::kStepHeld;
    default:
      return std::nullopt;
  }
}

}  // namespace

extern "C" {

banyan_handle* banyan_join(const char* const* settings, size_t count,
                           banyan_worker** worker) noexcept {
  absl::StatusOr<std::unique_ptr<Client>> client = Client::Join(SettingsOf(settings, count));
  if (!client.ok()) return HandleFor(client.status());
  *worker = std::make_unique<banyan_worker>(*std::move(client)).release();
  return HandleFor(absl::OkStatus());
}

banyan_handle* banyan_declare(banyan_worker* worker, const banyan_tensor* tensors,
                              size_t tensor_count, const banyan_optimizer* optimizers,
                              size_t optimizer_count, const banyan_table* tables,
                              size_t table_count, bool state_access) noexcept {
  model::Model model{.state_access = state_access};
  model.optimizers = Collect(std::span(optimizers, optimizer_count), OptimizerOf);
  model.tables = Collect(std::span(tables, table_count), TableOf);
  std::vector<Client::Local> locals;
  for (const banyan_tensor& tensor : std::span(tensors, tensor_count)) {
    model.tensors.push_back({.name = {tensor.name, tensor.name_size},
                             .type = Narrowed<kernels::ElementType>(tensor.type),
                             .shape = {tensor.shape, tensor.shape + tensor.dimensions},
                             .group = NarrowedIndex(tensor.group),
                             .has_initial_value = tensor.has_initial,
                             .priority = static_cast<uint32_t>(tensor.priority),
                             .exact = tensor.exact,
                             .scratch = tensor.scratch});
    Client::Local& local = locals.emplace_back();
    local.merged = tensor.local;
    if (tensor.has_gpu) local.gpu = tensor.gpu;
    if (tensor.has_place) local.place = {tensor.place, tensor.place_bytes, tensor.place_stream};
  }
  return HandleFor(worker->client->Declare(model, locals));
}

banyan_handle* banyan_call(banyan_worker* worker, int kind, const char* name, size_t name_size,
                           void* data, size_t bytes, void* stream, int root) noexcept {
  const std::string_view tensor(name, name_size);
  Client& client = *worker->client;
  if (kind == BANYAN_BROADCAST)
    return HandleFor(client.Broadcast(tensor, {data, bytes, stream}, root));
  const std::optional<CallKind> known = CallKindOf(kind);
  if (!known) return HandleFor(client.RefuseCall(Invalid("a call's kind, ", kind, ", is unknown")));
  return HandleFor(client.Add(*known, tensor, {data, bytes, stream}));
}

banyan_handle* banyan_set_learning_rate(banyan_worker* worker, size_t group, double rate) noexcept {
  return HandleFor(worker->client->SetLearningRate(group, rate));
}

banyan_handle* banyan_rows(banyan_worker* worker, bool pushes, const char* name, size_t name_size,
                           const uint64_t* keys, size_t count, void* rows, size_t bytes) noexcept {
  const auto call = pushes ? &Client::PushRows : &Client::LookUp;
  return HandleFor((*worker->client.*call)({name, name_size}, {keys, count}, {rows, bytes}));
}

banyan_handle* banyan_set_samples(banyan_worker* worker, double samples) noexcept {
  return HandleFor(worker->client->SetSamples(samples));
}

banyan_handle* banyan_make_round_exact(banyan_worker* worker) noexcept {
  return HandleFor(worker->client->MakeRoundExact());
}

banyan_handle* banyan_end_round(banyan_worker* worker) noexcept {
  return HandleFor(worker->client->EndRound());
}

banyan_handle* banyan_barrier(banyan_worker* worker) noexcept {
  return HandleFor(worker->client->Barrier());
}

banyan_handle* banyan_checkpoint(banyan_worker* worker) noexcept {
  return HandleFor(worker->client->Checkpoint());
}

uint64_t banyan_round(const banyan_worker* worker) noexcept { return worker->client->round(); }

uint64_t banyan_version(const banyan_worker* worker) noexcept { return worker->client->version(); }

void banyan_attendance(const banyan_worker* worker, int* by_rank) noexcept {
  const RoundAttendance attendance = worker->client->attendance();
  for (uint32_t rank = 0; rank < worker->client->workers(); ++rank) {
    by_rank[rank] = attendance.throughout.Contains(rank) ? BANYAN_THROUGHOUT
                    : attendance.partly.Contains(rank)   ? BANYAN_PARTLY
                                                         : BANYAN_ABSENT;
  }
}

banyan_handle* banyan_close(banyan_worker* worker) noexcept {
  return HandleFor(worker->client->Close());
}

int banyan_rank(const banyan_worker* worker) noexcept {
  return static_cast<int>(worker->client->rank());
}

int banyan_workers(const banyan_worker* worker) noexcept {
  return static_cast<int>(worker->client->workers());
}

void banyan_destroy(banyan_worker* worker) noexcept { delete worker; }

int banyan_wait(banyan_handle* handle, const char** message) noexcept {
  const absl::Status status = handle->pending->Wait();
  if (IsInterrupted(status)) {
    *message = "interrupted";
    return BANYAN_INTERRUPTED;
  }
  std::call_once(handle->described, [&] { handle->message = status.message(); });
  *message = handle->message.c_str();
  return static_cast<int>(PublicCode(status));
}

int banyan_done(const banyan_handle* handle) noexcept { return handle->pending->done() ? 1 : 0; }

void banyan_release(banyan_handle* handle) noexcept { delete handle; }

void banyan_set_interrupt_check(int (*check)()) noexcept { SetInterruptCheck(check); }

banyan_handle* banyan_setting(const char* name) noexcept {
  return HandleFor(absl::UnknownError(Settings().Text(name)));
}

void banyan_abort(banyan_worker* worker) noexcept { worker->client->Abort(); }

int banyan_origin(const banyan_worker* worker) noexcept {
  return static_cast<int>(worker->client->origin());
}

bool banyan_keeps_checkpoints(const banyan_worker* worker) noexcept {
  return worker->client->keeps_checkpoints();
}

bool banyan_x25519(const char* scalar, const char* point, char* result) noexcept {
  const std::string shared = net::X25519({scalar, 32}, {point, 32});
  std::ranges::copy(shared, result);
  return !shared.empty();
}

banyan_handle* banyan_check_launcher() noexcept { return HandleFor(CheckLauncher()); }

banyan_handle* banyan_set_optimizer(banyan_worker* worker, size_t group,
                                    const banyan_optimizer* optimizer) noexcept {
  return HandleFor(worker->client->SetOptimizer(group, OptimizerOf(*optimizer)));
}

banyan_handle* banyan_set_intent(banyan_worker* worker, bool auxiliary, const char* summary,
                                 size_t summary_size, const float* scales, size_t count) noexcept {
  return HandleFor(
      worker->client->SetIntent({auxiliary, {summary, summary_size}, {scales, scales + count}}));
}

banyan_handle* banyan_follow(banyan_worker* worker) noexcept {
  return HandleFor(worker->client->Follow());
}

banyan_handle* banyan_access(banyan_worker* worker, int part, bool writes, const char* name,
                             size_t name_size, const uint64_t* keys, size_t count, void* data,
                             size_t bytes) noexcept {
  return HandleFor(
      worker->client->Access({name, name_size}, {Narrowed<net::StatePart>(part),
                                                 writes,
                                                 {static_cast<std::byte*>(data), bytes},
                                                 {keys, count}}));
}

void banyan_initial_rows(const banyan_table* table, const uint64_t* keys, size_t count,
                         float* rows) noexcept {
  const model::TableSpec spec = TableOf(*table);
  for (const uint64_t key : std::span(keys, count))
    model::InitialRow(spec, key, std::exchange(rows, rows + spec.width));
}

bool banyan_is_awaited(banyan_worker* worker) noexcept { return worker->client->IsAwaited(); }

}  // extern "C"
}  // namespace banyan::worker
