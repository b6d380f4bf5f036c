#include "net/multicast/reassembly.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace banyan::net {
namespace {

constexpr uint64_t kPageBytes = 16 * kKiB;

}  // namespace

void Reassembly::Add(uint64_t offset, std::string_view bytes) {
  const uint64_t end = offset + bytes.size();
  // Of two versions of a header, the first may be the false one, and its frame might never end.
  if (!WriteInPlace(offset, bytes)) Restart(frames_.front().offset);
  held_.Add({offset, end});
  if (end <= framed_) return;
  const uint64_t first = std::max(offset, framed_);
  Store(first, bytes.substr(first - offset));
  while (HasHeader() && ReadHeader())
    pages_.erase(pages_.begin(), pages_.lower_bound(framed_ / kPageBytes));
}

std::optional<Reassembly::Part> Reassembly::Pop() {
  if (frames_.empty() || !held_.Covers({0, frames_.front().end()})) return std::nullopt;
  Part frame = std::move(frames_.front());
  frames_.pop_front();
  return frame;
}

void Reassembly::Restart(uint64_t offset) {
  held_ = ByteRanges({0, offset});
  frames_.clear();
  framed_ = offset;
  pages_.clear();
}

// Returns false where the bytes contradict a header.
bool Reassembly::WriteInPlace(uint64_t offset, std::string_view bytes) {
  const uint64_t end = offset + bytes.size();
  for (auto frame = std::ranges::upper_bound(frames_, offset, {}, &Part::end);
       frame != frames_.end() && frame->offset < end; ++frame) {
    uint64_t at = std::max(offset, frame->offset);
    if (at < frame->payload_at()) {
      const std::string_view header(reinterpret_cast<const char*>(&frame->sealed),
                                    sizeof frame->sealed);
      if (!header.substr(at - frame->offset)
               .starts_with(bytes.substr(at - offset, frame->payload_at() - at)))
        return false;
      at = frame->payload_at();
    }
    if (const uint64_t stop = std::min(end, frame->end()); at < stop)
      std::memcpy(frame->payload.data() + (at - frame->payload_at()), &bytes[at - offset],
                  stop - at);
  }
  return true;
}

void Reassembly::Store(uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    memory::Payload& page = pages_[offset / kPageBytes];
    if (page.empty()) page = pool_.Take(kPageBytes);
    const size_t size = std::min<size_t>(bytes.size(), kPageBytes - offset % kPageBytes);
    std::memcpy(page.data() + offset % kPageBytes, bytes.data(), size);
    offset += size;
    bytes.remove_prefix(size);
  }
}

void Reassembly::Load(ByteRanges::Range range, void* to) const {
  for (uint64_t at = range.first; at < range.end;) {
    const size_t size = std::min(range.end - at, kPageBytes - at % kPageBytes);
    std::memcpy(static_cast<std::byte*>(to) + (at - range.first),
                pages_.at(at / kPageBytes).data() + at % kPageBytes, size);
    at += size;
  }
}

bool Reassembly::ReadHeader() {
  Part frame{framed_};
  Load({frame.offset, frame.payload_at()}, &frame.sealed);
  const uint64_t size = frame.sealed.header.payload_bytes;
  if (!Validate(frame.sealed.header).ok() || sizeof frame.sealed + size > max_frame_bytes_)
    return false;
  if (size > 0) frame.payload = pool_.Take(size);
  framed_ = frame.end();
  for (auto run = held_.From(frame.payload_at()); run && run->first < framed_;
       run = held_.From(run->end)) {
    Load({run->first, std::min(run->end, framed_)},
         frame.payload.data() + (run->first - frame.payload_at()));
  }
  frames_.push_back(std::move(frame));
  return true;
}

}  // namespace banyan::net
