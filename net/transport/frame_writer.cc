#include "net/transport/frame_writer.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace banyan::net {
namespace {

constexpr size_t kPageBytes = 8 * kKiB;
constexpr size_t kMaxGathered = kKiB;

}  // namespace

void FrameWriter::Append(Frame frame, memory::Payload seal) {
  bytes_ += frame.wire_bytes() + seal.size();
  FrameHeader header = frame.WireHeader();
  header.sealed = seal.empty() ? 0 : 1;
  Gather({reinterpret_cast<const char*>(&header), sizeof header});
  Gather(frame.ranks.Encoded());
  if (frame.payload.size() <= kMaxGathered && seal.empty()) return Gather(frame.payload.view());
  pieces_.Push({std::move(frame.payload), !seal.empty()});
  if (!seal.empty()) pieces_.Push({std::move(seal), true});
}

void FrameWriter::Gather(std::string_view bytes) {
  while (!bytes.empty()) {
    const bool fresh = page_.empty();
    if (fresh) page_ = pool_.Take(kPageBytes);
    const size_t count = std::min(bytes.size(), page_.size());
    std::memcpy(page_.data(), bytes.data(), count);
    memory::Payload* const last = fresh || pieces_.empty() ? nullptr : &pieces_.back().bytes;
    if (last != nullptr && last->data() + last->size() == page_.data()) {
      *last = last->Slice(0, last->size() + count);
    } else {
      pieces_.Push({page_.Slice(0, count)});
    }
    page_ = page_.Slice(count, page_.size() - count);
    bytes.remove_prefix(count);
  }
}

FrameWriter::Front FrameWriter::Peek(std::span<iovec> vectors) const {
  const size_t most = std::min(vectors.size(), pieces_.size());
  size_t count = 0;
  const auto describe = [&](bool lent) {
    const size_t first = count;
    for (; count < most && pieces_[count].lent == lent; ++count)
      vectors[count] = {pieces_[count].bytes.data(), pieces_[count].bytes.size()};
    return vectors.subspan(first, count - first);
  };
  return {describe(false), describe(true)};
}

void FrameWriter::Consume(size_t bytes) {
  bytes_ -= bytes;
  while (bytes > 0 && bytes >= pieces_.front().bytes.size()) bytes -= pieces_.Pop().bytes.size();
  if (bytes > 0) {
    memory::Payload& first = pieces_.front().bytes;
    first = first.Slice(bytes, first.size() - bytes);
  }
  // An idle connection holds no buffer.
  if (pieces_.empty()) page_ = {};
}

void FrameWriter::Clear() {
  pieces_.Clear();
  bytes_ = 0;
  page_ = {};
}

}  // namespace banyan::net
