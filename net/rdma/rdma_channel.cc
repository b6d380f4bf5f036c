#include "net/rdma/rdma_channel.h"

#include <algorithm>
#include <asio/post.hpp>
#include <cstring>

#include "base/status.h"
#include "base/text.h"
#include "net/rdma/remote_writes.h"
#include "net/wire/frame.h"

namespace banyan::net {
namespace {

// Up to here, copying through packets is cheaper than a grant's round trip.
constexpr size_t kMaxInPackets = 8 * kKiB;

class RdmaChannel final : public RdmaEnd,
                          public std::enable_shared_from_this<RdmaChannel>,
                          private QueuePair::User {
 public:
  RdmaChannel(Card& card, bool dialed, Say say)
      : card_(card),
        queue_pair_(std::make_shared<QueuePair>(card, static_cast<QueuePair::User&>(*this), dialed,
                                                std::move(say))),
        packets_(card),
        departures_(card),
        landings_(card) {}

  void Start() { queue_pair_->Start(); }
  void Hear(RailWord word, std::string_view body) override { queue_pair_->Hear(word, body); }
  void OnLineEnded(const absl::Status& cause) override { queue_pair_->End(cause); }

  absl::StatusOr<size_t> Move(Direction direction, std::span<iovec> vectors) override {
    if (!error_.ok() && (direction == kWrite || received_.empty())) return error_;
    size_t moved = 0;
    for (const iovec& vector : vectors) {
      const std::span bytes(static_cast<std::byte*>(vector.iov_base), vector.iov_len);
      const size_t count = direction == kRead ? Read(bytes) : Write(bytes);
      moved += count;
      if (count < bytes.size()) break;
    }
    if (moved > 0) AdvanceSoon();
    return moved;
  }

  std::string_view advice() const override {
    return "check that the RDMA cards share a network, which for RoCE must pass UDP port 4791, or "
           "choose them "
           "with --rdma-devices";
  }

  bool Offer(const memory::Payload& payload) override {
    if (payload.empty() || (payload.size() <= kMaxInPackets && payload.extent().gpu == nullptr)) {
      return false;
    }
    backlog_ += payload.size();
    departures_.Offer(payload);
    return true;
  }

  bool Reaches(const memory::Payload& memory) override {
    if (memory.size() <= kMaxInPackets || !card_.is_near_gpu()) return false;
    return card_.context.registry.Attached(card_.domain, memory, card_.access(memory))
               .value_or(nullptr) != nullptr;
  }

  absl::Status Expect(const memory::Payload& place) override {
    landings_.Expect(place);
    AdvanceSoon();
    return absl::OkStatus();
  }

  size_t TakeLanded() override { return landings_.TakeLanded(); }
  size_t Backlog() override { return backlog_ + unsent_.size() * RdmaTerms::kPacketBytes; }

  void EndWrites() override {
    if (!std::exchange(ending_, true)) AdvanceSoon();
  }

 private:
  // When Soft-RoCE sends a packet again, it also repeats the bindings and invalidations that were
  // queued behind it, which then fail. So there they are posted only to an empty queue.
  bool repeats_local_requests() const { return card_.is_software && card_.limits.windows; }

  size_t Read(std::span<std::byte> into) {
    size_t done = 0;
    while (done < into.size() && !received_.empty()) {
      std::span<std::byte>& bytes = received_.front().bytes;
      const size_t count = std::min(bytes.size(), into.size() - done);
      std::memcpy(into.data() + done, bytes.data(), count);
      done += count;
      bytes = bytes.subspan(count);
      if (bytes.empty()) packets_.Recycle(received_.Pop());
    }
    return done;
  }

  bool writable() {
    return packets_.has_spare() ||
           (!unsent_.empty() && unsent_.back().bytes.size() < RdmaTerms::kPacketBytes);
  }

  size_t Write(std::span<std::byte> from) {
    size_t done = 0;
    while (done < from.size() && writable()) {
      if (unsent_.empty() || unsent_.back().bytes.size() == RdmaTerms::kPacketBytes) {
        unsent_.Push(packets_.TakeSpare());
      }
      done += unsent_.back().Append(from.data() + done, from.size() - done);
    }
    return done;
  }

  // It advances once for all that the current handler does, so that it is posted together.
  void AdvanceSoon() {
    if (std::exchange(advance_due_, true)) return;
    asio::post(card_.context.io, [self = shared_from_this()] {
      self->advance_due_ = false;
      self->Advance();
    });
  }

  void Advance() {
    if (!connected_ || !error_.ok()) return;
    if (farewell_.ok()) {
      if (const absl::Status status = Gather(); !status.ok()) SayFarewell(status);
      if (!error_.ok()) return;
    }
    const bool finished = !farewell_.ok() || (ending_ && unsent_.empty() && departures_.empty());
    absl::Status status =
        packets_.Post(finished || (repeats_local_requests() && landings_.has_requests()));
    if (status.ok() && finished && packets_.queue().empty()) status = PeerClosed();
    if (!status.ok()) OnFault(status);
  }

  // Grants go first, since the peer can send nothing large without them.
  absl::Status Gather() {
    if (!ending_ && landings_.has_requests()) {
      if (repeats_local_requests() && !packets_.queue().empty()) return absl::OkStatus();
      BANYAN_RETURN_IF_ERROR(landings_.Advance(packets_));
    }
    while (!unsent_.empty() && packets_.can_send())
      packets_.Send(PacketKind::kBytes, unsent_.Pop());
    BANYAN_ASSIGN_OR_RETURN(const bool more, departures_.Advance(packets_));
    if (more) AdvanceSoon();
    return absl::OkStatus();
  }

  // Both ends report the break, and either may be heard first, so both must know its cause.
  void SayFarewell(const absl::Status& cause) {
    farewell_ = cause;
    if (!packets_.can_send() || !packets_.has_spare()) return OnFault(cause);
    Packet packet = packets_.TakeSpare();
    packet.Append(cause.message().data(), cause.message().size());
    packets_.Send(PacketKind::kFarewell, packet);
  }

  absl::StatusOr<uint32_t> OnCreated() override { return packets_.Open(*queue_pair_); }

  void OnConnected(const RdmaTerms& peer) override {
    connected_ = true;
    packets_.AddCredits(peer.receives);
    departures_.set_message_bytes(std::min(peer.message_bytes, card_.limits.message_bytes));
    AdvanceSoon();
    Watch(kWrite);
  }

  absl::Status OnCompletion(const ibv_wc& completion) override {
    if ((completion.opcode & IBV_WC_RECV) == 0) {
      backlog_ -= packets_.OnSent(completion);
      return absl::OkStatus();
    }
    const auto [kind, packet] = packets_.OnReceived(completion);
    if (kind == PacketKind::kBytes && !packet.bytes.empty()) {
      received_.Push(packet);
      return absl::OkStatus();
    }
    packets_.Recycle(packet);
    switch (kind) {
      case PacketKind::kBytes:
        return absl::OkStatus();
      case PacketKind::kGrants:
        return departures_.OnGrants(packet.bytes);
      case PacketKind::kWritten:
        return landings_.OnWritten();
      case PacketKind::kFarewell:
        return absl::UnavailableError(
            "the peer gave up: " +
            Printable({reinterpret_cast<const char*>(packet.bytes.data()), packet.bytes.size()}));
    }
    return ProtocolError("a packet of an unknown kind");
  }

  // Reading comes first, so that the grants that it leads to share a post with the rest.
  void OnPolled() override {
    const std::shared_ptr<RdmaChannel> alive = shared_from_this();
    if (Ready(kRead)) Wake(kRead);
    Advance();
    if (Ready(kWrite)) Wake(kWrite);
  }

  void OnFault(const absl::Status& cause) override {
    const std::shared_ptr<RdmaChannel> alive = shared_from_this();
    if (!error_.ok()) return;
    const bool own = connected_ && farewell_.ok() && cause != PeerClosed();
    error_ = WithContext(farewell_.ok() ? cause : farewell_, "RDMA on " + card_.chosen.port.name());
    // The peer sees only a disconnection, and the job's verdict may be the peer's.
    if (own) Log(error_.message());
    Wake(kRead);
    Wake(kWrite);
  }

  bool Ready(Direction direction) {
    if (!error_.ok()) return true;
    return direction == kWrite ? writable() : !received_.empty() || landings_.any_landed();
  }

  void Watch(Direction direction) override {
    if (!Ready(direction)) return;
    asio::post(card_.context.io, [self = shared_from_this(), direction] { self->Wake(direction); });
  }

  void Release() override {
    error_ = PeerClosed();
    queue_pair_->Disconnect();
    landings_.CloseWindows();
    queue_pair_->Destroy();
    received_.Clear();
    unsent_.Clear();
    packets_.Close();
    departures_.Clear();
    landings_.Clear();
  }

  Card& card_;
  const std::shared_ptr<QueuePair> queue_pair_;
  Packets packets_;
  Departures departures_;
  Landings landings_;
  memory::RingQueue<Packet> received_;
  memory::RingQueue<Packet> unsent_;
  size_t backlog_ = 0;  // These are the bytes of payloads that have been offered.
  bool connected_ = false;
  bool advance_due_ = false;
  bool ending_ = false;
  absl::Status farewell_;  // A fault on this side, which the peer is being told of.
  absl::Status error_;
};

}  // namespace

std::shared_ptr<RdmaEnd> OpenRdmaChannel(Card& card, bool dialed, RdmaEnd::Say say) {
  auto channel = std::make_shared<RdmaChannel>(card, dialed, std::move(say));
  channel->Start();
  return channel;
}

}  // namespace banyan::net
