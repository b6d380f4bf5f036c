#include "feed/sender.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/status.h"
#include "net/wire/bytes.h"

namespace banyan::feed {
namespace {

constexpr uint64_t kMaxReadInTurn = 4 * kMiB;
constexpr uint64_t kChunksAhead = 2;

// Half a millisecond on a link, which is what each hop adds to the delivery.
uint32_t ChooseChunkBytes(const proto::FeedOrder::Send& order) {
  const double wanted = order.rate_bps() > 0 ? order.rate_bps() / 8 / 2000 : kMiB;
  const uint64_t most =
      std::max<uint64_t>(order.window_bytes() / net::kChunksPerWindow, model::kMinChunkBytes);
  return std::bit_floor(
      std::min(static_cast<uint64_t>(std::clamp<double>(wanted, 16 * kKiB, 256 * kKiB)), most));
}

net::ByteRanges Wanted(const proto::FeedOrder::Send& order, const Image& image) {
  net::ByteRanges ranges;
  ranges.AddListed(order.ranges());
  return ranges.Intersection(image.ranges());
}

}  // namespace

Sender::Sender(const proto::FeedOrder::Send& order, ImagePtr image, ImagePtr base,
               net::Engine& engine)
    : image_(std::move(image)),
      base_(std::move(base)),
      wanted_(Wanted(order, *image_)),
      chunk_bytes_(ChooseChunkBytes(order)),
      engine_(engine) {}

void Sender::SetShare(double share) {
  has_share_ = true;
  std::string bytes;
  net::AppendBytes(bytes, share);
  const net::Frame rate{{.type = net::FrameType::kRate}, {}, engine_.pool().Copy(bytes)};
  for (const Tree& tree : trees_) engine_.Submit(tree.key, rate);
}

absl::StatusOr<bool> Sender::Advance(absl::Time now) {
  if (std::exchange(turn_, now) != now) read_in_turn_ = 0;
  for (bool sent = has_share_; std::exchange(sent, false);) {
    for (Tree& tree : trees_) {
      const std::optional<net::ByteRanges::Range> run = wanted_.From(next_);
      if (!run) return false;
      if (tree.submitted - engine_.SentDown(tree.key, 0) >= kChunksAhead * chunk_bytes_) continue;
      if (read_in_turn_ >= kMaxReadInTurn) return true;
      next_ = std::min(run->end, run->first + chunk_bytes_);
      read_in_turn_ += next_ - run->first;
      BANYAN_ASSIGN_OR_RETURN(net::Frame frame, ChunkOf({run->first, next_}));
      tree.submitted += net::CreditCost(frame);
      engine_.Submit(tree.key, std::move(frame));
      sent = true;
    }
  }
  return false;
}

absl::StatusOr<net::Frame> Sender::ChunkOf(net::ByteRanges::Range range) {
  net::Frame frame{{.type = net::FrameType::kData, .position = range.first},
                   {},
                   engine_.pool().Take(range.size())};
  const std::span after(frame.payload.data(), frame.payload.size());
  BANYAN_RETURN_IF_ERROR(image_->ReadChecked(range.first, after));
  frame.header.value = ChunkChecksum(after);
  if (!base_ || !base_->ranges().Covers(range)) return frame;
  before_.resize(range.size());
  if (!base_->Read(range.first, before_).ok()) return frame;
  if (const auto changes = finder_.Find(before_, after)) {
    frame.header.codec = kernels::Codec::kChanges;
    frame.payload =
        engine_.pool().Copy({reinterpret_cast<const char*>(changes->data()), changes->size()});
  }
  return frame;
}

}  // namespace banyan::feed
