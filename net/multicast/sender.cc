#include "net/multicast/sender.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace banyan::net {
namespace {

constexpr size_t kEthernetHeaderBytes = 14;
// A sender that was woken late may make up this much lost time in a burst.
constexpr absl::Duration kBurst = absl::Milliseconds(8);
constexpr size_t kMinPieces = 8;
constexpr absl::Duration kMarkAfterPause = absl::Milliseconds(10);
constexpr absl::Duration kMarkPeriod = absl::Milliseconds(100);

}  // namespace

MulticastSender::MulticastSender(Seal seal, std::unique_ptr<DatagramNetwork::Outlet> outlet,
                                 uint64_t window_bytes, uint32_t lanes, MulticastUsage& usage)
    : seal_(std::move(seal)),
      outlet_(std::move(outlet)),
      span_(MulticastSpan(window_bytes)),
      usage_(usage),
      waiting_(lanes) {}

absl::Status MulticastSender::Start(MulticastRoute route) {
  route_ = std::move(route);
  const size_t mtu = std::min({route_.mtu, outlet_->mtu(), uint32_t{UINT16_MAX}});
  std::string header = route_.HeaderFor(route_.receivers);
  const size_t overhead = kPacketHeaderBytes + header.size() + MulticastPiece::kHeaderBytes;
  if (route_.switches.size() > kMaxRouteEntries || mtu < 2 * overhead || route_.room < mtu) {
    return absl::UnavailableError(absl::StrCat("a header of ", overhead,
                                               " bytes does not suit an MTU of ", mtu,
                                               " and a socket's room of ", route_.room));
  }
  whole_route_ = std::move(header);
  piece_bytes_ = mtu - overhead;
  max_pieces_ = std::min(DatagramNetwork::kMaxBytes / (mtu - kPacketHeaderBytes),
                         DatagramNetwork::kMaxDatagrams);
  congestion_ = CongestionControl(route_.receivers.runs().back().end);
  return absl::OkStatus();
}

void MulticastSender::OnReceipt(const Receipt& receipt) {
  taken_ = std::clamp(receipt.taken, taken_, sent_);
  seen_ = std::clamp(std::max(receipt.seen, taken_), seen_, sent_);
  while (!held_.empty() && held_.front().end() <= taken_) held_.pop_front();
  repairs_.DropBelow(taken_);
  for (const auto& [end, gap] : receipt.gaps.by_end()) {
    const ByteRanges::Range range{std::max(gap.range.first, taken_), std::min(end, sent_)};
    if (range.first >= range.end) continue;
    repairs_.Add(range, gap.receivers);
    usage_.slowdowns += congestion_.OnLost({range, gap.receivers}) ? 1 : 0;
  }
}

absl::StatusOr<absl::Time> MulticastSender::Pump(Rate grant, absl::Time now) {
  while (!whole_route_.empty()) {
    const double bytes_per_second = grant.bytes_per_second() * congestion_.share();
    const double burst_pieces = bytes_per_second * absl::ToDoubleSeconds(kBurst) / piece_bytes_;
    const size_t most =
        piece_bytes_ * static_cast<size_t>(std::min<double>(
                           std::max<double>(burst_pieces, kMinPieces), max_pieces_));
    const bool repair = !repairs_.empty();
    if (!repair) SealUpTo(sent_ + most);
    ByteRanges::Range range =
        repair
            ? repairs_.front().range
            : ByteRanges::Range{
                  sent_, std::min({sealed_, taken_ + span_, seen_ + std::min(route_.room, span_)})};
    if (range.first >= range.end) break;
    if (free_at_ > now) return free_at_;
    range.end = std::min(range.end, range.first + most);
    BANYAN_ASSIGN_OR_RETURN(
        const bool had_room,
        Send(range, repair ? route_.HeaderFor(repairs_.front().receivers) : whole_route_));
    if (!had_room) return now + absl::Milliseconds(1);

    const size_t pieces = (range.size() + piece_bytes_ - 1) / piece_bytes_;
    const size_t on_wire = batch_.size() + pieces * (kEthernetHeaderBytes + kPacketHeaderBytes);
    free_at_ = std::max(free_at_, now - kBurst) + absl::Seconds(on_wire / bytes_per_second);
    if (repair) {
      (repairs_.front().receivers.size() == 1 ? usage_.unicast_repair_bytes
                                              : usage_.multicast_repair_bytes) += range.size();
      repairs_.DropBelow(range.end);
      continue;
    }
    if (taken_ == sent_) marked_at_ = now;
    sent_ = range.end;
    sent_at_ = now;
    usage_.sent_bytes += range.size();
    congestion_.OnSent(range.size());
  }
  return absl::InfiniteFuture();
}

absl::Time MulticastSender::mark_due() const {
  if (taken_ == sent_) return absl::InfiniteFuture();
  return std::min(marked_at_ + kMarkPeriod,
                  marked_ < sent_ ? sent_at_ + kMarkAfterPause : absl::InfiniteFuture());
}

std::optional<Mark> MulticastSender::TakeMark(absl::Time now) {
  if (now < mark_due()) return std::nullopt;
  marked_at_ = now;
  marked_ = sent_;
  const auto open = std::ranges::upper_bound(held_, sent_, {}, &Sealed::end);
  return Mark{sent_, open == held_.end() ? 0 : static_cast<uint32_t>(sent_ - open->offset)};
}

void MulticastSender::SealUpTo(uint64_t offset) {
  for (memory::RingQueue<Frame>& lane : waiting_ | std::views::reverse) {
    while (sealed_ < offset && !lane.empty()) {
      Frame frame = lane.Pop();
      const SealedHeader header = seal_.Sign(sealed_, frame.WireHeader(), frame.payload.view());
      held_.push_back({sealed_, header, std::move(frame.payload)});
      sealed_ = held_.back().end();
    }
  }
}

absl::StatusOr<bool> MulticastSender::Send(ByteRanges::Range range, std::string_view route) {
  batch_.clear();
  for (uint64_t at = range.first; at < range.end; at += piece_bytes_) {
    batch_ += route;
    MulticastPiece::AppendHeader(batch_, seal_.id(), at);
    Append({at, std::min(range.end, at + piece_bytes_)});
  }
  return outlet_->Send(batch_, route.size() + MulticastPiece::kHeaderBytes + piece_bytes_);
}

void MulticastSender::Append(ByteRanges::Range range) {
  for (auto frame = std::ranges::upper_bound(held_, range.first, {}, &Sealed::end);
       frame != held_.end() && frame->offset < range.end; ++frame) {
    uint64_t at = frame->offset;
    for (const std::string_view part :
         {std::string_view(reinterpret_cast<const char*>(&frame->header), sizeof frame->header),
          frame->payload.view()}) {
      const uint64_t first = std::max(range.first, at);
      const uint64_t end = std::min(range.end, at + part.size());
      if (first < end) batch_ += part.substr(first - at, end - first);
      at += part.size();
    }
  }
}

}  // namespace banyan::net
