#include "net/rdma/remote_writes.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "net/wire/frame.h"

namespace banyan::net {
namespace {

// Bounds a queue pair's windows. Their grants fit in one packet.
constexpr size_t kMaxGranted = 64;
static_assert(kMaxGranted * sizeof(Grant) <= RdmaTerms::kPacketBytes);

// Soft-RoCE does a write's work within the call that posts it. Meanwhile this thread grants
// nothing, and the other direction stands still. So posts are small there, until so much has left
// with nothing arriving that the other direction must be idle.
constexpr size_t kSoftwarePostBytes = 128 * kKiB;
constexpr size_t kOneWayBytes = 2 * kMiB;

uintptr_t AddressOf(const memory::Payload& payload) {
  return reinterpret_cast<uintptr_t>(payload.data());
}

// A buffer that stages a GPU's memory is registered as all of the host's are.
absl::StatusOr<Registry::Registered> Find(Card& card, const memory::Payload& payload) {
  Registry& registry = card.context.registry;
  BANYAN_ASSIGN_OR_RETURN(ibv_mr * region,
                          registry.Attached(card.domain, payload, card.access(payload)));
  if (region != nullptr) return Registry::Registered{payload, region};
  memory::Payload staging = card.context.pool.Take(payload.size());
  BANYAN_ASSIGN_OR_RETURN(region, registry.Attached(card.domain, staging, card.access(staging)));
  return Registry::Registered{std::move(staging), region};
}

}  // namespace

absl::Status Departures::OnGrants(std::span<const std::byte> grants) {
  for (; grants.size() >= sizeof(Grant); grants = grants.subspan(sizeof(Grant))) {
    Grant grant;
    std::memcpy(&grant, grants.data(), sizeof grant);
    if (grants_.size() == offered_.size() || grant.bytes != offered_[grants_.size()].size()) {
      return ProtocolError("a grant fits no payload");
    }
    grants_.Push(grant);
  }
  return absl::OkStatus();
}

absl::Status Departures::Prepare(const memory::Payload& payload) {
  BANYAN_ASSIGN_OR_RETURN(source_, Find(card_, payload));
  if (source_.memory.data() == payload.data()) return absl::OkStatus();
  ++card_.context.usage.copies;
  return CopyPayload(payload, source_.memory);
}

absl::StatusOr<bool> Departures::Advance(Packets& packets) {
  const bool yields = card_.is_software && card_.written_since_arrival < kOneWayBytes;
  size_t budget = yields ? kSoftwarePostBytes : SIZE_MAX;
  while (!grants_.empty() && packets.can_send()) {
    if (budget == 0) return true;
    if (source_.memory.empty()) BANYAN_RETURN_IF_ERROR(Prepare(offered_.front()));
    const Grant& grant = grants_.front();
    memory::Payload& rest = source_.memory;
    const auto bytes =
        static_cast<uint32_t>(std::min({rest.size(), size_t{message_bytes_}, budget}));
    budget -= bytes;
    card_.written_since_arrival += bytes;
    ibv_send_wr write{.opcode = IBV_WR_RDMA_WRITE};
    write.wr.rdma = {grant.address + grant.bytes - rest.size(), grant.key};
    const ibv_sge source{AddressOf(rest), bytes, source_.region->lkey};
    SendQueue::Hold hold{.memory = rest.Slice(0, bytes), .written_bytes = bytes};
    if (bytes < rest.size()) {
      packets.queue().Add(write, source, std::move(hold));
      rest = rest.Slice(bytes, rest.size() - bytes);
      continue;
    }
    packets.SendWritten(write, source, std::move(hold));
    ++card_.context.usage.written;
    source_ = {};
    offered_.Pop();
    grants_.Pop();
  }
  return false;
}

void Departures::Clear() {
  source_ = {};
  offered_.Clear();
  grants_.Clear();
}

absl::Status Landings::Advance(Packets& packets) {
  SendQueue& queue = packets.queue();
  while (!to_close_.empty() && queue.room() > 0) {
    Landing landing = to_close_.Pop();
    ibv_send_wr close{.opcode = IBV_WR_LOCAL_INV};
    // Posting a binding needs the window's old key, so only now does it get the new one.
    close.invalidate_rkey = landing.window->rkey = landing.key;
    // The memory is neither reused nor given back to its caller while the peer could write it.
    queue.Add(close, {}, {.memory = std::move(landing.exposed)});
    spare_windows_.Push(std::move(landing.window));
  }

  // Each needs room for its window's binding, and all of them for their packet.
  const auto can_grant = [&] {
    return !expected_.empty() && granted_.size() < kMaxGranted && queue.room() > 1;
  };
  if (!can_grant() || !packets.can_send() || !packets.has_spare()) return absl::OkStatus();
  Packet grants = packets.TakeSpare();
  while (can_grant()) {
    Landing landing{.place = expected_.Pop()};
    BANYAN_ASSIGN_OR_RETURN(const Grant grant, Expose(landing, queue));
    grants.Append(&grant, sizeof grant);
    granted_.Push(std::move(landing));
  }
  packets.Send(PacketKind::kGrants, grants);
  return absl::OkStatus();
}

absl::StatusOr<Grant> Landings::Expose(Landing& landing, SendQueue& queue) {
  const auto bytes = static_cast<uint32_t>(landing.place.size());
  BANYAN_ASSIGN_OR_RETURN(const Registry::Registered found, Find(card_, landing.place));
  landing.exposed = found.memory;
  card_.written_since_arrival = 0;
  if (!card_.has_windows_for(found.memory))
    return Grant{AddressOf(landing.exposed), found.region->rkey, bytes};
  landing.window = spare_windows_.empty()
                       ? Owned<ibv_mw>(ibv_alloc_mw(card_.domain.get(), IBV_MW_TYPE_2))
                       : spare_windows_.Pop();
  ibv_mw* window = landing.window.get();
  if (window == nullptr) return VerbsError("allocate a memory window");
  const Grant grant{AddressOf(landing.exposed), ibv_inc_rkey(window->rkey), bytes};
  ibv_send_wr bind{.opcode = IBV_WR_BIND_MW};
  bind.bind_mw = {window, grant.key, {found.region, grant.address, bytes, IBV_ACCESS_REMOTE_WRITE}};
  queue.Add(bind, {}, {});
  landing.key = grant.key;
  return grant;
}

absl::Status Landings::OnWritten() {
  if (granted_.empty()) return ProtocolError("a write came without a grant");
  Landing landing = granted_.Pop();
  absl::Status status;
  if (landing.exposed.data() != landing.place.data()) {
    ++card_.context.usage.copies;
    status = CopyPayload(landing.exposed, landing.place);
  }
  landing.place = {};
  if (landing.window != nullptr) to_close_.Push(std::move(landing));
  if (!status.ok()) return status;
  ++card_.context.usage.landed;
  card_.written_since_arrival = 0;
  ++landed_;
  return absl::OkStatus();
}

void Landings::CloseWindows() {
  for (memory::RingQueue<Landing>* queue : {&granted_, &to_close_}) {
    for (size_t index = 0; index < queue->size(); ++index) (*queue)[index].window.reset();
  }
  spare_windows_.Clear();
}

void Landings::Clear() {
  expected_.Clear();
  granted_.Clear();
  to_close_.Clear();
}

}  // namespace banyan::net
