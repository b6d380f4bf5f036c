#include "net/transport/flow.h"

#include <array>
#include <asio/post.hpp>
#include <utility>

#include "base/status.h"

namespace banyan::net {
namespace {

constexpr size_t kVectorsInWrite = 64;
// Acknowledgements of sealed frames mostly leave with other frames, within this time.
constexpr std::chrono::milliseconds kMaxUnacknowledged(10);
constexpr absl::Duration kLongPause = absl::Milliseconds(20);
constexpr size_t kDiscardBytes = 256 * kKiB;

}  // namespace

Flow::Flow(Context& context, Owner& owner, std::shared_ptr<Channel> channel, Handshake::Side side)
    : context_(context),
      owner_(&owner),
      channel_(std::move(channel)),
      dialed_(side == Handshake::Side::kDialer),
      deadline_(context.loop.io()),
      handshake_(side, context.key, context.pool),
      writer_(context.pool),
      taken_timer_(context.loop.io()) {}

void Flow::Start(absl::Duration timeout) {
  EndAfter(timeout,
           absl::UnavailableError(absl::StrCat("no answer within ", absl::FormatDuration(timeout),
                                               "; ", channel_->advice())));
  if (dialed_) writer_.Append(handshake_.Hello());
  Await(kRead);
  Flush();
}

void Flow::OnReady(Direction direction) {
  if (direction == kWrite) awaits_room_ = false;
  if (state_ == State::kGone) return;
  if (direction == kWrite) return Flush();
  state_ == State::kClosing ? ReadToEnd() : Read();
}

void Flow::Await(Direction direction) {
  if (direction == kWrite) awaits_room_ = true;
  if (direction == kRead) channel_->ExpectAtLeast(reader_.lacking());
  channel_->Await(direction, shared_from_this());
}

void Flow::Read() {
  for (bool more = true; more;) {
    const auto [payload, staging] = reader_.Space();
    std::array<iovec, 2> vectors{
        {{payload.data(), payload.size()}, {staging.data(), staging.size()}}};
    more = OnRead(channel_->Move(kRead, vectors), payload.size() + staging.size());
  }
}

bool Flow::OnRead(const absl::StatusOr<size_t>& bytes, size_t wanted) {
  const bool began_frame = !reader_.in_payload();
  absl::Status status = PassOnLanded();
  status.Update(bytes.status());
  if (status.ok() && *bytes > 0) {
    context_.loop.RequestTurn();
    context_.meter.CountBytes(*bytes);
    bytes_read_ += *bytes;
    status = reader_.Commit(*bytes, *this);
  }
  if (!status.ok()) End(status);
  if (state_ == State::kGone || state_ == State::kClosing) return false;
  if (*bytes < wanted) {
    Await(kRead);
    return false;
  }
  if (began_frame && reader_.in_payload()) return true;
  // There is more, but a turn comes first, while the last chunk is still in the cache.
  asio::post(context_.loop.io(), [self = shared_from_this()] { self->OnReady(kRead); });
  return false;
}

absl::Status Flow::Expect(const FrameHeader& header) {
  if (announced_bytes_ != 0 && header.payload_bytes != 0)
    return ProtocolError("a payload came twice");
  return handshake_.done() ? absl::OkStatus() : handshake_.Expect(header);
}

memory::Payload Flow::Place(const FrameHeader& header) {
  if (waiting_.empty()) header_at_ = MonotonicNow();
  memory::Payload place = open() ? owner_->Place(header) : memory::Payload();
  // Only a card can write a GPU's memory.
  const bool usable = !place.empty() && (announced_bytes_ != 0 || place.extent().gpu == nullptr);
  return usable ? place : context_.pool.Take(header.payload_bytes);
}

absl::Status Flow::TakeWhenOpen(Frame frame) {
  established_ = true;
  if (frame.header.type == FrameType::kAnnounce) {
    announced_bytes_ = frame.header.value;
    return announced_bytes_ <= kMaxPayloadBytes ? absl::OkStatus()
                                                : ProtocolError("a frame above the size limit");
  }
  if (frame.header.type == FrameType::kTaken) {
    return lent_.OnTaken(frame.header.value) ? absl::OkStatus()
                                             : ProtocolError("more frames were read than lent");
  }
  if (std::exchange(frame.header.sealed, 0) != 0) BANYAN_RETURN_IF_ERROR(NoteSealed());
  context_.meter.CountFrame();
  const bool landing = announced_bytes_ != 0;
  if (landing) {
    frame.header.payload_bytes = announced_bytes_;
    frame.payload = Place(frame.header);
    announced_bytes_ = 0;
    BANYAN_RETURN_IF_ERROR(channel_->Expect(frame.payload));
  } else if (frame.header.slot != 0) {
    BANYAN_ASSIGN_OR_RETURN(frame.payload,
                            channel_->Borrow(std::exchange(frame.header.slot, 0) - 1));
    context_.meter.CountBytes(frame.payload.size());
  } else if (frame.carries_tensor() && !frame.payload.empty() && waiting_.empty()) {
    context_.meter.CountArrival(frame.payload.size(), MonotonicNow() - header_at_);
  }
  if (!landing && waiting_.empty()) return owner_->Take(*this, std::move(frame));
  waiting_.Push({std::move(frame), landing});
  return absl::OkStatus();
}

// Where a socket has long gone unread, the kernel may have copied a seal and not its payload, to
// save memory. So after a pause, a reset counts as a broken seal too.
absl::Status Flow::NoteSealed() {
  const absl::Time now = MonotonicNow();
  if (now - std::exchange(sealed_at_, now) > kLongPause && channel_->WasReset())
    return SealBroken();
  ++taken_;
  if (!std::exchange(taken_timer_set_, true)) {
    taken_timer_.expires_after(kMaxUnacknowledged);
    taken_timer_.async_wait([self = shared_from_this()](const asio::error_code& /*cancelled*/) {
      self->taken_timer_set_ = false;
      self->Acknowledge();
    });
  }
  return absl::OkStatus();
}

absl::Status Flow::PassOnLanded() {
  size_t landed = channel_->TakeLanded();
  if (landed == 0) return absl::OkStatus();
  context_.loop.RequestTurn();
  while (!waiting_.empty() && (landed > 0 || !waiting_.front().landing)) {
    auto [frame, landing] = waiting_.Pop();
    if (landing) {
      --landed;
      const absl::Time now = MonotonicNow();
      context_.meter.CountBytes(frame.payload.size());
      context_.meter.CountArrival(frame.payload.size(), now - std::exchange(header_at_, now));
    }
    BANYAN_RETURN_IF_ERROR(owner_->Take(*this, std::move(frame)));
  }
  return absl::OkStatus();
}

absl::Status Flow::Take(Frame frame) {
  if (open()) return TakeWhenOpen(std::move(frame));
  if (state_ != State::kGreeting) return absl::OkStatus();
  BANYAN_ASSIGN_OR_RETURN(std::optional<Frame> answer, handshake_.Answer(frame));
  if (answer) writer_.Append(*std::move(answer));
  if (handshake_.done()) {
    state_ = State::kOpen;
    established_ = dialed_;
    owner_->OnAuthenticated(*this);
  }
  Flush();
  return absl::OkStatus();
}

void Flow::Send(Frame frame) {
  context_.meter.CountFrame();
  if (const auto slot = frame.carries_tensor() ? channel_->Lend(frame.payload) : std::nullopt) {
    context_.meter.CountBytes(std::exchange(frame.payload, {}).size());
    frame.header.slot = *slot + 1;
  } else if (channel_->Offer(frame.payload)) {
    const auto bytes = static_cast<uint32_t>(std::exchange(frame.payload, {}).size());
    context_.meter.CountBytes(bytes);
    writer_.Append({{.type = FrameType::kAnnounce, .value = bytes}});
  }
  memory::Payload seal = channel_->lends_pages() ? lent_.Lend(frame.payload) : memory::Payload();
  AppendTaken();
  writer_.Append(std::move(frame), std::move(seal));
}

OutflowMeter::Reading Flow::ReadOutflow() {
  const uint64_t written = bytes_written_;
  // Under TLS, the backlog counts the records' own bytes too.
  const uint64_t backlog =
      written == bytes_delivered_ ? 0 : std::min<uint64_t>(channel_->Backlog(), written);
  bytes_delivered_ = written - backlog;
  return {written, backlog,
          backlog > OutflowMeter::kSlackBytes ? channel_->HeldByPeer() : std::nullopt};
}

void Flow::AppendTaken() {
  if (taken_ > 0) writer_.Append({{.type = FrameType::kTaken, .value = std::exchange(taken_, 0)}});
}

void Flow::Acknowledge() {
  if (taken_ == 0 || !open()) return;
  AppendTaken();
  Flush();
}

void Flow::Flush() {
  while (!awaits_room_ && !writer_.empty()) {
    std::array<iovec, kVectorsInWrite> all;  // NOLINT: Peek fills those that are used.
    const auto [copied, lent] = writer_.Peek(all);
    const size_t offered = BytesIn(copied) + BytesIn(lent);
    const absl::StatusOr<size_t> bytes =
        lent.empty() ? channel_->Move(kWrite, copied) : channel_->Splice(copied, lent);
    if (!bytes.ok()) {
      // The reading side reports the break, after the frames that the peer did send.
      writer_.Clear();
      break;
    }
    context_.meter.CountBytes(*bytes);
    bytes_written_ += *bytes;
    writer_.Consume(*bytes);
    if (*bytes < offered) Await(kWrite);
  }
  if (state_ == State::kClosing && writer_.empty()) channel_->EndWrites();
}

void Flow::Close() {
  state_ = State::kClosing;
  // A closing flow is out of its engine's sight, so no halt would recall a shard's parameters
  // before their next step.
  if (lent_.Has(memory::Extent::Owner::kMember)) lent_.BreakSeal();
  // The pending read may point into a caller's tensor.
  reader_.Abandon();
  waiting_.Clear();
  EndAfter(kLinger, PeerClosed());
  Await(kRead);
  Flush();
}

// Closing a socket with unread bytes resets it, and the peer could lose the last frames.
void Flow::ReadToEnd() {
  const memory::Payload scratch = context_.pool.Take(kDiscardBytes);
  channel_->TakeLanded();
  iovec vector{scratch.data(), scratch.size()};
  const absl::StatusOr<size_t> bytes = channel_->Move(kRead, {&vector, 1});
  bytes.ok() ? Await(kRead) : End(bytes.status());
}

void Flow::EndAfter(absl::Duration timeout, absl::Status cause) {
  deadline_.expires_after(absl::ToChronoNanoseconds(timeout));
  deadline_.async_wait(
      [self = shared_from_this(), cause = std::move(cause)](const auto& cancelled) {
        if (!cancelled && !(self->open() && self->established_)) self->End(cause);
      });
}

void Flow::End(const absl::Status& cause) {
  if (gone()) return;
  Drop();
  owner_->OnEnded(*this, cause);
}

void Flow::Drop() {
  if (std::exchange(state_, State::kGone) == State::kGone) return;
  if (memory::RingQueue<memory::Payload> unread = lent_.Revoke(); !unread.empty()) {
    ++*context_.recalls;
    channel_->Recall(
        [unread = std::move(unread), recalls = context_.recalls, &loop = context_.loop]() mutable {
          unread.Clear();
          --*recalls;
          loop.RequestTurn();
        });
  }
  channel_->Close();
  deadline_.cancel();
  taken_timer_.cancel();
  reader_.Abandon();
  waiting_.Clear();
  writer_.Clear();
  context_.loop.RequestTurn();
}

}  // namespace banyan::net
