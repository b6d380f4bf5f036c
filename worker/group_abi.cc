// This file implements the part of the C boundary that is under <banyan/group.h>.
#include <numeric>

#include "base/status.h"
#include "base/text.h"
#include "worker/abi_support.h"
#include "worker/group_client.h"

struct banyan_group {
  std::unique_ptr<banyan::worker::GroupClient> client;
};

namespace banyan::worker {
namespace {

banyan_handle* HandOver(absl::StatusOr<std::unique_ptr<GroupClient>> client, banyan_group** group) {
  if (!client.ok()) return HandleFor(client.status());
  *group = std::make_unique<banyan_group>(*std::move(client)).release();
  return HandleFor(absl::OkStatus());
}

}  // namespace

extern "C" {

banyan_handle* banyan_join_group(const char* const* settings, size_t count,
                                 banyan_group** group) noexcept {
  const auto world = World::Join(SettingsOf(settings, count));
  if (!world.ok()) return HandleFor(world.status());
  std::vector<Rank> ranks((*world)->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return HandOver(GroupClient::Open(*world, std::move(ranks), {}), group);
}

banyan_handle* banyan_subgroup(const banyan_group* parent, const int* ranks, size_t count,
                               const double* timeout_seconds, const char* compression,
                               banyan_group** group) noexcept {
  const std::vector<Rank>& all = parent->client->ranks();
  std::vector<Rank> chosen;
  for (const int rank : std::span(ranks, count)) {
    if (rank < 0 || std::cmp_greater_equal(rank, all.size())) {
      return HandleFor(Invalid("there is no rank ", rank, " among ", Counted(all.size(), "rank")));
    }
    chosen.push_back(all[rank]);
  }
  GroupClient::Choices choices;
  if (timeout_seconds != nullptr) choices.timeout_seconds = *timeout_seconds;
  if (compression != nullptr) choices.compression = compression;
  return HandOver(GroupClient::Open(parent->client->world(), std::move(chosen), choices), group);
}

int banyan_group_rank(const banyan_group* group) noexcept {
  return static_cast<int>(group->client->place());
}

int banyan_group_size(const banyan_group* group) noexcept {
  return static_cast<int>(group->client->ranks().size());
}

banyan_handle* banyan_start(banyan_group* group, const banyan_collective* call) noexcept {
  auto started = group->client->Start(
      {.kind = Narrowed<collective::Kind>(call->kind),
       .type = Narrowed<kernels::ElementType>(call->type),
       .type_name = call->type_name != nullptr ? call->type_name : "",
       .reduction = Narrowed<net::Reduction>(call->reduction),
       .source = call->root,
       .input = {static_cast<const std::byte*>(call->input), call->input_bytes},
       .output = {static_cast<std::byte*>(call->output), call->output_bytes},
       .counts = {call->counts, call->parts}},
      call->on_host, call->stream);
  if (!started.ok()) return HandleFor(started.status());
  banyan_handle* const handle = HandleFor(std::move(started->pending));
  handle->detour = std::move(started->detour);
  return handle;
}

banyan_handle* banyan_precede(const banyan_handle* handle, void* stream) noexcept {
  if (handle->detour == nullptr || handle->pending->done()) return HandleFor(handle->pending);
  return HandleFor(handle->detour->Precede(stream));
}

banyan_handle* banyan_set_group_timeout(banyan_group* group, double seconds) noexcept {
  return HandleFor(group->client->SetTimeout(seconds));
}

banyan_handle* banyan_close_group(banyan_group* group) noexcept {
  return HandleFor(group->client->Close());
}

void banyan_abort_group(banyan_group* group) noexcept { group->client->Abort(); }

void banyan_destroy_group(banyan_group* group) noexcept { delete group; }

}  // extern "C"
}  // namespace banyan::worker
