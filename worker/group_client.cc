#include "worker/group_client.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/awake_clock.h"
#include "base/status.h"
#include "base/text.h"
#include "gpu/driver.h"

namespace banyan::worker {
namespace {

constexpr size_t kMaxUnfinishedCalls = 1024;
// A caller whose GPU lags waits rather than pin more than this, once two calls are under way.
constexpr uint64_t kMaxPinnedBytes = 2 * kGiB;

// A collective's buffer is not known from call to call, so nothing can make up for a codec's bias.
absl::StatusOr<kernels::Codec> CodecNamed(std::string_view name) {
  BANYAN_ASSIGN_OR_RETURN(const compress::Compression compression,
                          compress::Compression::Parse({.compression = name}));
  const kernels::Codec codec = compression.fixed.up.codec;
  if (!compression.adaptive && codec != kernels::Codec::kSparse && codec != kernels::Codec::kSign)
    return codec;
  return Invalid("compression ", Quoted(name),
                 " needs error feedback, which a group lacks; it takes none, lossless, fp16, bf16, "
                 "int8 and int4");
}

absl::StatusOr<absl::Duration> TimeoutOf(double seconds) {
  if (seconds > 0) return absl::Seconds(std::min(seconds, 1e9));
  return Invalid("a group's timeout must be above 0");
}

absl::StatusOr<std::optional<int>> GpuOf(const collective::Call& call) {
  if (!gpu::DriverIsInProcess() || !gpu::LoadDriver().ok()) return std::nullopt;
  std::set<std::optional<int>> owners;
  if (call.gives.size() > 0) owners.insert(gpu::Device::OwnerOf(call.input));
  if (call.gets.size() > 0) owners.insert(gpu::Device::OwnerOf(call.output));
  if (owners.size() > 1) return Invalid("the input and the output are on different devices");
  return owners.empty() ? std::nullopt : *owners.begin();
}

// WayBack is the last step of a call on a GPU, which the member's thread repeats until it returns
// true. The GroupClient keeps the detour until then.
struct WayBack {
  bool operator()() {
    if (detour.arrived() && !std::exchange(released, true)) detour.Return(outcome.ok());
    if (!detour.returned()) {
      deadline = std::min(deadline, net::MonotonicNow() + timeout);
      if (net::MonotonicNow() < deadline) return false;
      detour.Abandon();
      outcome = absl::DeadlineExceededError(
          "the GPU has not finished the work that comes before a collective");
    }
    world.Complete(pending, outcome);
    return true;
  }

  World& world;
  PendingPtr pending;
  gpu::Detour& detour;
  absl::Duration timeout;
  absl::Status outcome;
  bool released = false;
  absl::Time deadline = absl::InfiniteFuture();
};

}  // namespace

absl::StatusOr<std::unique_ptr<GroupClient>> GroupClient::Open(std::shared_ptr<World> world,
                                                               std::vector<Rank> ranks,
                                                               const Choices& choices) {
  if (ranks.size() > net::kMaxShards)
    return Invalid("a group has at most ", net::kMaxShards, " ranks, and not ", ranks.size());
  if (std::set(ranks.begin(), ranks.end()).size() != ranks.size())
    return Invalid("a group cannot have a rank twice");
  const auto own = std::ranges::find(ranks, world->rank());
  if (own == ranks.end()) return Invalid("rank ", world->rank(), " is not among the group's ranks");
  if (const Rank highest = std::ranges::max(ranks); highest >= world->size())
    return Invalid("there is no rank ", highest, " among ", Counted(world->size(), "rank"));
  BANYAN_ASSIGN_OR_RETURN(
      const absl::Duration timeout,
      TimeoutOf(choices.timeout_seconds.value_or(absl::ToDoubleSeconds(world->timeout()))));
  BANYAN_ASSIGN_OR_RETURN(const kernels::Codec codec,
                          CodecNamed(choices.compression.value_or(world->options().compression())));
  collective::Group::Terms terms{.id = world->NextGroup(ranks),
                                 .place = static_cast<uint32_t>(own - ranks.begin()),
                                 .timeout = timeout};
  terms.ranks = std::move(ranks);
  return std::unique_ptr<GroupClient>(new GroupClient(std::move(world), std::move(terms), codec));
}

GroupClient::GroupClient(std::shared_ptr<World> world, collective::Group::Terms terms,
                         kernels::Codec codec)
    : world_(std::move(world)), terms_(std::move(terms)), codec_(codec) {
  world_->Post([terms = terms_](collective::RankMember& member) { member.Open(terms); });
}

// The calls' memory must be let go of, so an interruption only hurries that.
GroupClient::~GroupClient() {
  const auto await = [this](Pending& pending) {
    while (IsInterrupted(pending.Wait())) Abort();
  };
  await(*Close());
  for (const Unfinished& each : unfinished_) await(*each.started.pending);
}

// A caller that only orders its streams learns of a failure here.
absl::Status GroupClient::AwaitRoom(uint64_t pinned_bytes, std::unique_lock<std::mutex>& lock) {
  while (true) {
    while (!unfinished_.empty() && unfinished_.front().started.pending->done()) {
      const Unfinished& first = unfinished_.front();
      failure_.Update(first.started.pending->Wait());
      if (first.on_gpu) pinned_bytes_ -= first.on_gpu->signature.bytes;
      unfinished_.pop_front();
    }
    BANYAN_RETURN_IF_ERROR(failure_);
    if (unfinished_.size() < 2 ||
        (unfinished_.size() < kMaxUnfinishedCalls &&
         (pinned_bytes == 0 || pinned_bytes_ + pinned_bytes <= kMaxPinnedBytes))) {
      return absl::OkStatus();
    }
    const PendingPtr oldest = unfinished_.front().started.pending;
    lock.unlock();
    absl::Status status = oldest->Wait();
    lock.lock();
    if (IsInterrupted(status)) return status;
  }
}

absl::StatusOr<GroupClient::Started> GroupClient::Start(const collective::Arguments& arguments,
                                                        bool on_host, void* stream) {
  BANYAN_ASSIGN_OR_RETURN(
      collective::Call call,
      collective::Call::Check(arguments, terms_.place, terms_.ranks.size(), codec_));
  BANYAN_ASSIGN_OR_RETURN(const std::optional<int> gpu, on_host ? std::nullopt : GpuOf(call));
  std::unique_lock lock(mutex_);
  BANYAN_RETURN_IF_ERROR(AwaitRoom(gpu ? call.signature.bytes : 0, lock));
  if (closed_) return absl::FailedPreconditionError("the group has been closed");
  Started started{std::make_shared<Pending>()};
  if (gpu) {
    BANYAN_ASSIGN_OR_RETURN(started.detour, BeginDetour(*gpu, call, stream));
    unfinished_.push_back({started, call});
    pinned_bytes_ += call.signature.bytes;
    PostDetour(std::move(call), started);
    return started;
  }
  unfinished_.push_back({started});
  world_->Post([&world = *world_, id = terms_.id, call = std::move(call),
                pending = started.pending](collective::RankMember& member) mutable {
    member.Start(id, std::move(call), nullptr,
                 std::bind_front(&World::Complete, &world, std::move(pending)));
  });
  return started;
}

absl::StatusOr<std::shared_ptr<gpu::Detour>> GroupClient::BeginDetour(int ordinal,
                                                                      const collective::Call& call,
                                                                      void* stream) {
  if (!streams_.contains(ordinal)) {
    BANYAN_ASSIGN_OR_RETURN(gpu::Device* const device, gpu::Device::Open(ordinal));
    BANYAN_ASSIGN_OR_RETURN(gpu::Detour::Streams streams, gpu::Detour::Streams::Create(*device));
    streams_.emplace(ordinal, std::move(streams));
    world_->SettleNear(device->pci_address());
  }
  const bool follows = std::ranges::any_of(unfinished_, [&](const Unfinished& earlier) {
    return earlier.on_gpu && earlier.on_gpu->Conflicts(call);
  });
  return gpu::Detour::Begin(streams_.at(ordinal), {.host_bytes = call.signature.bytes,
                                                   .input = {call.input, call.gives.size()},
                                                   .input_offset = call.gives.first,
                                                   .output = {call.output, call.gets.size()},
                                                   .output_offset = call.gets.first,
                                                   .stream = stream,
                                                   .follows = follows});
}

void GroupClient::PostDetour(collective::Call call, const Started& started) {
  gpu::Detour& detour = *started.detour;
  call.input = detour.host() + call.gives.first;
  call.output = detour.host() + call.gets.first;
  call.permanent = true;
  world_->Post([id = terms_.id, call = std::move(call), &detour,
                way_back = WayBack{*world_, started.pending, detour, terms_.timeout}](
                   collective::RankMember& member) mutable {
    member.Start(
        id, std::move(call), [&detour] { return detour.arrived(); },
        [&member, way_back](const absl::Status& outcome) mutable {
          way_back.outcome = outcome;
          member.Repeat(std::move(way_back));
        });
  });
}

absl::Status GroupClient::SetTimeout(double seconds) {
  const std::lock_guard lock(mutex_);
  BANYAN_ASSIGN_OR_RETURN(terms_.timeout, TimeoutOf(seconds));
  world_->Post([id = terms_.id, timeout = terms_.timeout](collective::RankMember& member) {
    member.SetTimeout(id, timeout);
  });
  return absl::OkStatus();
}

PendingPtr GroupClient::Close() {
  const std::lock_guard lock(mutex_);
  if (closed_) return closed_;
  closed_ = std::make_shared<Pending>();
  world_->Post(
      [&world = *world_, id = terms_.id, closed = closed_](collective::RankMember& member) {
        member.Close(id, std::bind_front(&World::Complete, &world, closed));
      });
  return closed_;
}

void GroupClient::Abort() {
  world_->Post([id = terms_.id](collective::RankMember& member) { member.Abort(id); });
}

}  // namespace banyan::worker
