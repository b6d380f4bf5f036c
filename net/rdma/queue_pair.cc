#include "net/rdma/queue_pair.h"

#include <algorithm>
#include <array>
#include <asio/post.hpp>
#include <cstring>
#include <span>
#include <system_error>

#include "base/status.h"
#include "base/text.h"
#include "net/io/event_loop.h"
#include "net/transport/channel.h"
#include "net/wire/frame.h"

namespace banyan::net {
namespace {

constexpr int kResolveMilliseconds = 2000;
// A packet is sent 7 times, 4.096 µs × 2^17 apart, so a host that has vanished is given up after
// 3.8 s. With one more retry, Soft-RoCE tries for ever.
constexpr uint8_t kAckTimeout = 17;
constexpr uint8_t kRetries = 6;
// This is about what it costs to sleep and be woken by an interrupt, a few times over.
constexpr absl::Duration kSpin = absl::Microseconds(100);
// What InfiniBand's rejection can carry, and its code for one that a program made.
constexpr size_t kRejectionBytes = 148;
constexpr int kRejectedByProgram = 28;
// A generous guess, which serves only to explain an ENOMEM.
constexpr size_t kQueueBytes = 512 * kKiB;

absl::StatusOr<RdmaTerms> ReadTerms(const ConnectionEvent& event) {
  RdmaTerms terms{.magic = 0};
  if (event.private_data.size() >= sizeof terms) {
    std::memcpy(&terms, event.private_data.data(), sizeof terms);
  }
  if (terms.magic != RdmaTerms::kMagic || terms.receives < 4 ||
      terms.message_bytes < RdmaTerms::kPacketBytes) {
    return ProtocolError("the peer is not Banyan");
  }
  return terms;
}

absl::Status Explain(const ConnectionEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_DISCONNECTED:
      return PeerClosed();
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return absl::UnavailableError("the RDMA card was removed");
    case RDMA_CM_EVENT_REJECTED:
      return absl::UnavailableError(
          event.status == kRejectedByProgram
              ? "the peer refused the RDMA connection: " +
                    Printable(event.private_data.substr(0, event.private_data.find('\0')))
              : "nobody takes RDMA connections there");
    default:
      return absl::UnavailableError(absl::StrCat(
          "the peer's RDMA card cannot be reached (",
          std::system_category().message(event.status < 0 ? -event.status : EHOSTUNREACH),
          "); check that the cards share a network, or choose them with --rdma-devices"));
  }
}

absl::Status Explain(ibv_wc_status status) {
  if (status == IBV_WC_WR_FLUSH_ERR) return PeerClosed();
  return absl::UnavailableError(absl::StrCat(
      status == IBV_WC_RETRY_EXC_ERR ? "the peer's RDMA card does not answer" : "RDMA failed", " (",
      verbs().wc_status_str(status), ")"));
}

}  // namespace

absl::Status QueuePair::Connect(const Rail& rail) {
  BANYAN_ASSIGN_OR_RETURN(sockaddr_storage from, SocketAddress(rail.from_ip, 0));
  BANYAN_ASSIGN_OR_RETURN(sockaddr_storage to, SocketAddress(rail.to_ip, rail.port));
  BANYAN_ASSIGN_OR_RETURN(id_, card_.context.NewId(this));
  if (verbs().resolve_addr(id_.get(), reinterpret_cast<sockaddr*>(&from),
                           reinterpret_cast<sockaddr*>(&to), kResolveMilliseconds) != 0) {
    return VerbsError(absl::StrCat("find an RDMA route from ", rail.from_ip, " to ", rail.to_ip));
  }
  return absl::OkStatus();
}

absl::Status QueuePair::Accept(Owned<rdma_cm_id> id, const ConnectionEvent& request) {
  id_ = std::move(id);
  id_->context = this;
  const absl::StatusOr<RdmaTerms> peer = ReadTerms(request);
  absl::Status status = peer.ok() ? Introduce(verbs().accept) : peer.status();
  if (status.ok()) {
    Begin(*peer);
  } else {
    const std::string_view why = status.message().substr(0, kRejectionBytes);
    verbs().reject(id_.get(), why.data(), why.size());
  }
  return status;
}

void QueuePair::OnEvent(const ConnectionEvent& event) {
  const std::shared_ptr<QueuePair> alive = shared_from_this();
  if (user_ == nullptr) return;
  const absl::Status status = Advance(event);
  if (status.ok()) return;
  // What the peer sent before it left comes first.
  while (PollOnce() > 0) {
  }
  Fault(status);
}

absl::Status QueuePair::Advance(const ConnectionEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (verbs().resolve_route(id_.get(), kResolveMilliseconds) == 0) return absl::OkStatus();
      return VerbsError("find an RDMA route");
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return Introduce(verbs().connect);
    case RDMA_CM_EVENT_ESTABLISHED:
      if (!connected_) {
        BANYAN_ASSIGN_OR_RETURN(const RdmaTerms peer, ReadTerms(event));
        Begin(peer);
      }
      return absl::OkStatus();
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      return absl::OkStatus();
    default:
      return Explain(event);
  }
}

absl::Status QueuePair::Introduce(int (*introduce)(rdma_cm_id*, rdma_conn_param*)) {
  if (id_->verbs != card_.domain->context) {
    return absl::UnavailableError("the route to the peer leaves by another card than " +
                                  card_.chosen.port.name());
  }
  const uint32_t depth = card_.limits.queue_depth;
  completions_.reset(
      verbs().create_cq(id_->verbs, static_cast<int>(2 * depth), this, card_.completions.get(), 0));
  if (completions_ == nullptr) return VerbsError("create a completion queue", kQueueBytes);

  // A card does not report how much it can take inline, and refuses a wish for more.
  for (inline_bytes_ = card_.limits.inline_bytes;; inline_bytes_ /= 2) {
    ibv_qp_init_attr wanted{.send_cq = completions_.get(),
                            .recv_cq = completions_.get(),
                            .cap = {depth, depth, 1, 1, inline_bytes_},
                            .qp_type = IBV_QPT_RC};
    if (verbs().create_qp(id_.get(), card_.domain.get(), &wanted) == 0) break;
    if (inline_bytes_ == 0) return VerbsError("create a queue pair", kQueueBytes);
  }

  RdmaTerms terms{.message_bytes = card_.limits.message_bytes};
  BANYAN_ASSIGN_OR_RETURN(terms.receives, user_->OnCreated());
  uint8_t timeout = kAckTimeout;
  // No reads are allowed. Credits keep a receiver ready, so one that is not is a fault at once.
  rdma_conn_param parameters{.private_data = &terms,
                             .private_data_len = sizeof terms,
                             .retry_count = kRetries,
                             .rnr_retry_count = 0};
  if (verbs().set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
                         sizeof timeout) != 0 ||
      introduce(id_.get(), &parameters) != 0) {
    return VerbsError("set up an RDMA connection");
  }
  return absl::OkStatus();
}

// It must not begin sooner, since a refusal flushes the receives, and only its event says why.
void QueuePair::Begin(const RdmaTerms& peer) {
  connected_ = true;
  user_->OnConnected(peer);
  PollSoon();
}

// Polling goes through the event loop, so that sockets and timers get their turns in between.
void QueuePair::Poll() {
  const std::shared_ptr<QueuePair> alive = shared_from_this();
  if (poll_due_) return;
  bool busy = PollOnce() > 0;
  if (user_ == nullptr) return;
  const absl::Time now = MonotonicNow();
  if (!busy && now - busy_at_ > kSpin) {
    ibv_req_notify_cq(completions_.get(), 0);
    // One that came just before the request wakes nobody.
    busy = PollOnce() > 0;
    if (!busy) return;
  }
  if (busy) busy_at_ = now;
  PollSoon();
}

void QueuePair::PollSoon() {
  poll_due_ = true;
  asio::post(card_.context.io, [alive = shared_from_this()] {
    alive->poll_due_ = false;
    alive->Poll();
  });
}

int QueuePair::PollOnce() {
  if (user_ == nullptr || !connected_) return 0;
  std::array<ibv_wc, 32> batch;
  const int count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
  if (count == 0) return 0;
  absl::Status status =
      count > 0 ? absl::OkStatus() : absl::UnavailableError("RDMA polling failed");
  for (const ibv_wc& completion : std::span(batch).first(std::max(count, 0))) {
    ++card_.context.usage.completions;
    status = completion.status == IBV_WC_SUCCESS ? user_->OnCompletion(completion)
                                                 : Explain(completion.status);
    if (!status.ok()) break;
  }
  status.ok() ? user_->OnPolled() : Fault(status);
  return count;
}

void QueuePair::Fault(const absl::Status& cause) {
  User* user = user_;
  Disconnect();
  if (user != nullptr) user->OnFault(cause);
}

void QueuePair::Disconnect() {
  if (std::exchange(user_, nullptr) == nullptr || id_ == nullptr || id_->qp == nullptr) return;
  verbs().disconnect(id_.get());
}

void QueuePair::Destroy() {
  id_.reset();
  completions_.reset();
}

}  // namespace banyan::net
