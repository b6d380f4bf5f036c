#include "net/rdma/packets.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/status.h"

namespace banyan::net {
namespace {

// Together these slots fill a buffer of 256 KiB.
constexpr uint32_t kMaxReceives = 48;
constexpr uint32_t kSendSlots = 16;
// An immediate value is a PacketKind above 24 bits of credits.
constexpr int kKindShift = 24;

}  // namespace

size_t Packet::Append(const void* data, size_t size) {
  size = std::min(size, RdmaTerms::kPacketBytes - bytes.size());
  std::memcpy(bytes.data() + bytes.size(), data, size);
  bytes = {bytes.data(), bytes.size() + size};
  return size;
}

Packets::Packets(Card& card)
    : card_(card),
      receives_(std::min(kMaxReceives, card.limits.queue_depth)),
      queue_(card.limits.queue_depth, std::min(kSendSlots, card.limits.queue_depth) / 2,
             card.context.usage) {}

absl::StatusOr<uint32_t> Packets::Open(QueuePair& queue_pair) {
  const memory::Payload slots =
      card_.context.pool.Take((receives_ + kSendSlots) * RdmaTerms::kPacketBytes);
  slots_.memory = slots;
  BANYAN_ASSIGN_OR_RETURN(
      slots_.region, card_.context.registry.Attached(card_.domain, slots, card_.access(slots)));
  queue_pair_ = &queue_pair;
  for (uint32_t slot = 0; slot < receives_ + kSendSlots; ++slot) {
    (slot < receives_ ? promised_ : spare_).push_back(slot);
  }
  BANYAN_RETURN_IF_ERROR(PostReceives());
  return receives_;
}

void Packets::Close() {
  queue_.Clear();
  spare_.clear();
  slots_ = {};
  credits_ = 0;
}

std::byte* Packets::Slot(uint32_t slot) const {
  return slots_.memory.data() + slot * RdmaTerms::kPacketBytes;
}

ibv_sge Packets::Describe(std::span<std::byte> bytes) const {
  return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
          slots_.region->lkey};
}

Packet Packets::TakeSpare() {
  const uint32_t slot = spare_.back();
  spare_.pop_back();
  return {slot, {Slot(slot), 0}};
}

void Packets::Send(PacketKind kind, const Packet& packet) {
  const bool fits = packet.bytes.size() <= queue_pair_->inline_bytes();
  Notify(kind,
         {.opcode = IBV_WR_SEND_WITH_IMM, .send_flags = fits ? unsigned{IBV_SEND_INLINE} : 0U},
         Describe(packet.bytes), {.packet = packet.slot});
}

void Packets::SendWritten(ibv_send_wr write, const ibv_sge& source, SendQueue::Hold hold) {
  write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  Notify(PacketKind::kWritten, write, source, std::move(hold));
}

void Packets::Notify(PacketKind kind, ibv_send_wr request, const ibv_sge& source,
                     SendQueue::Hold hold) {
  --credits_;
  uint32_t returned = 0;
  // Receives are posted several at a time.
  if (recycled_.size() >= receives_ / 4) {
    returned = recycled_.size();
    promised_.insert(promised_.end(), recycled_.begin(), recycled_.end());
    recycled_.clear();
  }
  request.imm_data = htonl(static_cast<uint32_t>(kind) << kKindShift | returned);
  queue_.Add(request, source, std::move(hold));
}

std::pair<PacketKind, Packet> Packets::OnReceived(const ibv_wc& completion) {
  const uint32_t immediate =
      (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? ntohl(completion.imm_data) : 0;
  credits_ += immediate & ((1U << kKindShift) - 1);
  const auto slot = static_cast<uint32_t>(completion.wr_id);
  // The kind does not go by the completion's opcode, which Intel's older drivers give wrongly for a
  // send.
  const auto kind = static_cast<PacketKind>(immediate >> kKindShift);
  // A write's length is not that of anything in the slot.
  const size_t bytes =
      kind == PacketKind::kWritten ? 0 : std::min(completion.byte_len, RdmaTerms::kPacketBytes);
  return {kind, {slot, {Slot(slot), bytes}}};
}

size_t Packets::OnSent(const ibv_wc& completion) {
  size_t bytes = 0;
  queue_.OnCompleted(completion.wr_id, [&](const SendQueue::Hold& hold) {
    if (hold.packet) spare_.push_back(*hold.packet);
    bytes += hold.written_bytes;
  });
  return bytes;
}

absl::Status Packets::Post(bool finish) {
  // Waiting for half keeps two idle sides from answering each other for ever.
  const bool owes = recycled_.size() >= receives_ / 2 && credits_ > 0 && queue_.room() > 0;
  if (owes || (finish && !queue_.drains() && can_send())) {
    Notify(PacketKind::kBytes, {.opcode = IBV_WR_SEND_WITH_IMM}, {}, {});
  }
  BANYAN_RETURN_IF_ERROR(PostReceives());
  return queue_.Post(queue_pair_->queues(), finish);
}

absl::Status Packets::PostReceives() {
  if (promised_.empty()) return absl::OkStatus();
  std::array<ibv_sge, kMaxReceives> places;
  std::array<ibv_recv_wr, kMaxReceives> requests;
  const size_t count = promised_.size();
  for (size_t index = 0; index < count; ++index) {
    places[index] = Describe({Slot(promised_[index]), RdmaTerms::kPacketBytes});
    requests[index] = {promised_[index], index + 1 < count ? &requests[index + 1] : nullptr,
                       &places[index], 1};
  }
  promised_.clear();
  ++card_.context.usage.posts;
  ibv_recv_wr* refused = nullptr;
  const int error = ibv_post_recv(&queue_pair_->queues(), requests.data(), &refused);
  if (error == 0) return absl::OkStatus();
  if (error > 0) errno = error;
  return VerbsError("post to the RDMA card");
}

}  // namespace banyan::net
