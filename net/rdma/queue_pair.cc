#include "net/rdma/queue_pair.h"

#include <algorithm>
#include <array>
#include <asio/post.hpp>
#include <span>

#include "base/status.h"
#include "base/text.h"
#include "net/io/event_loop.h"
#include "net/transport/channel.h"
#include "net/wire/bytes.h"
#include "net/wire/frame.h"

namespace banyan::net {
namespace {

// This is about what it costs to sleep and be woken by an interrupt, a few times over.
constexpr absl::Duration kSpin = absl::Microseconds(100);

absl::Status Explain(ibv_wc_status status) {
  if (status == IBV_WC_WR_FLUSH_ERR) return PeerClosed();
  return absl::UnavailableError(absl::StrCat(
      status == IBV_WC_RETRY_EXC_ERR ? "the peer's RDMA card does not answer" : "RDMA failed", " (",
      verbs().wc_status_str(status), ")"));
}

}  // namespace

void QueuePair::Start() {
  Apart(
      [this](Queues& queues) -> absl::Status {
        BANYAN_ASSIGN_OR_RETURN(queues, Queues::Create(card_, this));
        return absl::OkStatus();
      },
      &QueuePair::OnMade);
}

void QueuePair::Apart(std::function<absl::Status(Queues&)> work, void (QueuePair::*then)()) {
  const auto queues = queues_ ? std::exchange(queues_, nullptr) : std::make_shared<Queues>();
  const auto outcome = std::make_shared<absl::Status>();
  card_.context.errands->Run(
      [work = std::move(work), queues, outcome] { *outcome = work(*queues); },
      [self = shared_from_this(), queues, outcome, then] {
        if (self->user_ == nullptr) return;
        if (!outcome->ok()) return self->Fault(*outcome);
        self->queues_ = queues;
        ((*self).*then)();
      });
}

void QueuePair::OnMade() {
  std::string address;
  AppendBytes(address, queues_->address);
  say_(RailWord::kAddress, address);
  AimOnceKnown();
}

void QueuePair::AimOnceKnown() {
  if (queues_ == nullptr || !peer_address_) return;
  const uint8_t traffic_class = (dialed_ ? queues_->address : *peer_address_).traffic_class;
  Apart([this, peer = *peer_address_,
         traffic_class](const Queues& queues) { return queues.Aim(card_, peer, traffic_class); },
        &QueuePair::OnAimed);
}

void QueuePair::OnAimed() {
  const absl::StatusOr<uint32_t> receives = user_->OnCreated();
  if (!receives.ok()) return Fault(receives.status());
  std::string terms;
  AppendBytes(terms, RdmaTerms{*receives, card_.limits.message_bytes});
  say_(RailWord::kReady, terms);
  ready_ = true;
  BeginOnceReady();
}

void QueuePair::BeginOnceReady() {
  if (!ready_ || !peer_terms_) return;
  connected_ = true;
  user_->OnConnected(*peer_terms_);
  PollSoon();
}

void QueuePair::Hear(RailWord word, std::string_view body) {
  if (user_ == nullptr) return;
  if (word == RailWord::kHangUp) {
    return End(body.empty() ? PeerClosed()
                            : absl::UnavailableError("the peer gave up: " + Printable(body)));
  }
  if (QueuesAddress address;
      word == RailWord::kAddress && !peer_address_ && TakeBytes(body, address)) {
    peer_address_ = address;
    return AimOnceKnown();
  }
  if (RdmaTerms terms; word == RailWord::kReady && !peer_terms_ && TakeBytes(body, terms) &&
                       terms.receives >= 4 && terms.message_bytes >= RdmaTerms::kPacketBytes) {
    peer_terms_ = terms;
    return BeginOnceReady();
  }
  End(ProtocolError("a queue pair's words came out of order"));
}

void QueuePair::End(const absl::Status& cause) {
  const std::shared_ptr<QueuePair> alive = shared_from_this();
  while (PollOnce() > 0) {
  }
  Fault(cause);
}

// Polling goes through the event loop, so that sockets and timers get their turns in between.
void QueuePair::Poll() {
  const std::shared_ptr<QueuePair> alive = shared_from_this();
  if (poll_due_) return;
  bool busy = PollOnce() > 0;
  if (user_ == nullptr) return;
  const absl::Time now = MonotonicNow();
  if (!busy && now - busy_at_ > kSpin) {
    ibv_req_notify_cq(queues_->completions.get(), 0);
    // A completion that came just before the request wakes nobody.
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
  const int count = ibv_poll_cq(queues_->completions.get(), batch.size(), batch.data());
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
  if (say_ && !connected_ && cause != PeerClosed())
    std::exchange(say_, nullptr)(RailWord::kHangUp, cause.message());
  Disconnect();
  if (user != nullptr) user->OnFault(cause);
}

void QueuePair::Disconnect() {
  if (std::exchange(user_, nullptr) != nullptr && queues_ != nullptr) queues_->Halt();
  if (say_) std::exchange(say_, nullptr)(RailWord::kHangUp, "");
}

void QueuePair::Destroy() { queues_.reset(); }

}  // namespace banyan::net
