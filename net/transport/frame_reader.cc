#include "net/transport/frame_reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/status.h"

namespace banyan::net {
namespace {

// Whatever is read ahead of a header gets copied. Among large chunks that should be little; among
// small ones, a copy is cheaper than a system call for each.
constexpr size_t kShortReadAhead = kKiB;
constexpr size_t kLongReadAhead = 32 * kKiB;
constexpr size_t kSmallChunk = 8 * kKiB;

}  // namespace

std::array<std::span<std::byte>, 2> FrameReader::Space() {
  if (begin_ > 0) std::memmove(staging_.data(), staging_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  const size_t limit = prefix_bytes_ + (small_chunks_ ? kLongReadAhead : kShortReadAhead);
  if (staging_.size() < limit) staging_.resize(limit);
  std::span<std::byte> payload;
  if (frame_) payload = {frame_->payload.data() + filled_, frame_->payload.size() - filled_};
  return {payload, std::span(staging_).subspan(end_, limit - end_)};
}

absl::Status FrameReader::Commit(size_t bytes, Sink& sink) {
  if (frame_) {
    const size_t direct = std::min(bytes, frame_->payload.size() - filled_);
    filled_ += direct;
    bytes -= direct;
  }
  end_ += bytes;
  while (true) {
    if (!frame_) {
      BANYAN_ASSIGN_OR_RETURN(const bool started, StartFrame(sink));
      if (!started || !frame_) return absl::OkStatus();
    }
    const size_t staged = std::min(end_ - begin_, frame_->payload.size() - filled_);
    if (staged > 0) std::memcpy(frame_->payload.data() + filled_, &staging_[begin_], staged);
    begin_ += staged;
    filled_ += staged;
    if (filled_ < frame_->payload.size()) return absl::OkStatus();
    if (frame_->header.sealed != 0) {
      if (begin_ == end_) return absl::OkStatus();
      if (staging_[begin_++] != kIntactSeal) return SealBroken();
    }
    Frame whole = *std::move(frame_);
    frame_.reset();
    BANYAN_RETURN_IF_ERROR(sink.Take(std::move(whole)));
  }
}

absl::StatusOr<bool> FrameReader::StartFrame(Sink& sink) {
  FrameHeader header;
  prefix_bytes_ = sizeof header;
  if (end_ - begin_ < prefix_bytes_) return false;
  std::memcpy(&header, &staging_[begin_], sizeof header);
  BANYAN_RETURN_IF_ERROR(Validate(header));
  BANYAN_RETURN_IF_ERROR(sink.Expect(header));

  const size_t rank_bytes = header.rank_runs * sizeof(IndexSet::Run);
  prefix_bytes_ += rank_bytes;
  if (end_ - begin_ < prefix_bytes_) return false;
  std::optional<IndexSet> ranks = IndexSet::Decode(
      {reinterpret_cast<const char*>(staging_.data()) + begin_ + sizeof header, rank_bytes});
  if (!ranks) return ProtocolError("a frame's ranks are out of order");
  begin_ += std::exchange(prefix_bytes_, 0);

  frame_ = {header, *std::move(ranks),
            header.payload_bytes > 0 ? sink.Place(header) : memory::Payload()};
  filled_ = 0;
  if (frame_->carries_tensor()) small_chunks_ = header.payload_bytes < kSmallChunk;
  return true;
}

}  // namespace banyan::net
