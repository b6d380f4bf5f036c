#include "net/multicast/receiver.h"

#include <algorithm>
#include <utility>

#include "net/multicast/route.h"

namespace banyan::net {
namespace {

// A datagram that has been overtaken may take this long.
constexpr absl::Duration kReorderTime = absl::Milliseconds(1);
// A receiver waits this long for a repair. It doubles while the same bytes stay away.
constexpr absl::Duration kRepairTime = absl::Milliseconds(15);
constexpr int kMaxDoublings = 3;
constexpr size_t kMaxGapsInReceipt = 1024;

// Marks are counted, and not time, so that a frozen process is not taken for a lack of datagrams.
// They come every 100 ms, and those that have piled up count once.
constexpr int kMaxVainMarks = 10;
constexpr absl::Duration kMinMarkSpacing = absl::Milliseconds(75);
constexpr int kMaxRejections = 16;

}  // namespace

MulticastReceiver::MulticastReceiver(Seal seal, uint32_t number, uint64_t window_bytes,
                                     memory::BufferPool& pool, MulticastUsage& usage)
    : seal_(std::move(seal)),
      self_(IndexSet::Of(number)),
      span_(MulticastSpan(window_bytes)),
      usage_(usage),
      pieces_(span_, pool) {}

void MulticastReceiver::OnDatagram(std::string_view datagram) {
  const std::optional<MulticastPiece> piece = MulticastPiece::Read(datagram);
  if (!piece || piece->multicast != seal_.id() || piece->offset > taken_ + span_) return;
  const uint64_t end = std::min(piece->offset + piece->bytes.size(), taken_ + span_);
  if (end <= std::max(piece->offset, taken_)) return;
  pieces_.Add(piece->offset, piece->bytes.substr(0, end - piece->offset));
  seen_ = std::max(seen_, end);
}

void MulticastReceiver::OnMark(const Mark& mark) {
  marked_ = std::min(mark.sent, taken_ + span_);
  frame_end_ = mark.sent - mark.unfinished;
  seen_ = std::max(seen_, marked_);
  owes_receipt_ = mark_came_ = true;
}

uint64_t MulticastReceiver::whole_to() const {
  const std::optional<ByteRanges::Range> run = pieces_.held().From(0);
  return run && run->first == 0 ? run->end : 0;
}

const Frame* MulticastReceiver::Peek() {
  if (next_) return &*next_;
  std::optional<Reassembly::Part> part = pieces_.Pop();
  if (part && seal_.Verify(taken_, part->sealed, part->payload.view())) {
    rejections_ = 0;
    return &next_.emplace(Frame{part->sealed.header, {}, std::move(part->payload)});
  }
  const bool false_length = taken_ < frame_end_ && frame_end_ <= whole_to();
  if (part || false_length || pieces_.garbled()) Reject();
  return nullptr;
}

Frame MulticastReceiver::Take() {
  Frame frame = std::exchange(next_, std::nullopt).value_or(Frame());
  const uint64_t bytes = sizeof(SealedHeader) + frame.payload.size();
  // The sender may be waiting to have its payloads back.
  owes_receipt_ |= frame.header.type == FrameType::kFinish || taken_ + bytes == marked_;
  taken_ += bytes;
  usage_.received_bytes += bytes;
  return frame;
}

// Nothing tells which bytes were bad, nor whether the frame's length is true.
void MulticastReceiver::Reject() {
  ++usage_.rejected;
  ++rejections_;
  pieces_.Restart(taken_);
  asked_ = taken_;
}

void MulticastReceiver::AddGaps(ByteRanges::Range within, Gaps& gaps) const {
  for (uint64_t at = within.first; at < within.end && gaps.by_end().size() < kMaxGapsInReceipt;) {
    const auto run = pieces_.held().From(at).value_or(ByteRanges::Range{within.end, within.end});
    gaps.Add({at, std::min(run.first, within.end)}, self_);
    at = run.end;
  }
}

std::optional<Receipt> MulticastReceiver::Advance(absl::Time now) {
  Receipt receipt{taken_, seen_};
  const uint64_t whole = whole_to();
  if (now >= ask_at_) {
    AddGaps({asked_, ask_to_}, receipt.gaps);
    asked_ = std::max(asked_, ask_to_);
    ask_at_ = absl::InfiniteFuture();
  }
  if (ask_at_ == absl::InfiniteFuture() && asked_ < seen_) {
    if (pieces_.held().Covers({asked_, seen_})) {
      asked_ = seen_;
    } else {
      ask_to_ = seen_;
      ask_at_ = now + kReorderTime;
    }
  }
  if (whole >= retry_to_) {
    retry_at_ = absl::InfiniteFuture();
    retries_ = 0;
  } else if (now >= retry_at_) {
    AddGaps({whole, retry_to_}, receipt.gaps);
    retry_at_ = absl::InfiniteFuture();
    retries_ = std::min(retries_ + 1, kMaxDoublings);
  }
  if (retry_at_ == absl::InfiniteFuture() && whole < asked_) {
    retry_to_ = asked_;
    retry_at_ = now + kRepairTime * (1 << retries_);
  }

  if (std::exchange(mark_came_, false) && now >= counted_at_ + kMinMarkSpacing) {
    counted_at_ = now;
    const bool stuck = std::exchange(counted_whole_to_, whole) == whole;
    // A sender that waits for another receiver may have stopped within a frame.
    vain_marks_ = stuck && !next_ && whole < marked_ ? vain_marks_ + 1 : 0;
  }

  const bool due = owes_receipt_ || !receipt.gaps.empty() || taken_ - told_taken_ >= span_ / 4 ||
                   seen_ - told_seen_ >= std::min(room_, span_) / 2;
  if (!due) return std::nullopt;
  owes_receipt_ = false;
  told_taken_ = taken_;
  told_seen_ = seen_;
  return receipt;
}

bool MulticastReceiver::starved() const {
  return vain_marks_ >= kMaxVainMarks || rejections_ >= kMaxRejections;
}

}  // namespace banyan::net
