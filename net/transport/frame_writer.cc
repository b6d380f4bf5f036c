#include "net/transport/frame_writer.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace banyan::net {
namespace {

constexpr size_t kPageBytes = 8 * kKiB;
constexpr size_t kLargestGathered = kKiB;

}  // namespace

void FrameWriter::Append(Frame frame) {
  bytes_ += frame.wire_bytes();
  const FrameHeader header = frame.WireHeader();
  Gather({reinterpret_cast<const char*>(&header), sizeof header});
  Gather(frame.ranks.Encoded());
  if (frame.payload.size() <= kLargestGathered) {
    Gather(frame.payload.view());
  } else {
    pieces_.Push(std::move(frame.payload));
  }
}

void FrameWriter::Gather(std::string_view bytes) {
  while (!bytes.empty()) {
    const bool fresh = page_.empty();
    if (fresh) page_ = pool_.Take(kPageBytes);
    const size_t count = std::min(bytes.size(), page_.size());
    std::memcpy(page_.data(), bytes.data(), count);
    if (!fresh && !pieces_.empty() &&
        pieces_.back().data() + pieces_.back().size() == page_.data()) {
      pieces_.back() = pieces_.back().Slice(0, pieces_.back().size() + count);
    } else {
      pieces_.Push(page_.Slice(0, count));
    }
    page_ = page_.Slice(count, page_.size() - count);
    bytes.remove_prefix(count);
  }
}

size_t FrameWriter::Peek(std::span<iovec> vectors) const {
  const size_t count = std::min(vectors.size(), pieces_.size());
  for (size_t i = 0; i < count; ++i) vectors[i] = {pieces_[i].data(), pieces_[i].size()};
  return count;
}

void FrameWriter::Consume(size_t bytes) {
  bytes_ -= bytes;
  while (bytes > 0 && bytes >= pieces_.front().size()) {
    bytes -= pieces_.front().size();
    pieces_.Pop();
  }
  if (bytes > 0) pieces_.front() = pieces_.front().Slice(bytes, pieces_.front().size() - bytes);
  // An idle connection holds no buffer.
  if (pieces_.empty()) page_ = {};
}

void FrameWriter::Clear() {
  pieces_.Clear();
  bytes_ = 0;
  page_ = {};
}

}  // namespace banyan::net
