#include "feed/block.h"

#include <cstring>

#include "feed/image.h"
#include "net/wire/frame.h"

namespace banyan::feed {
namespace {

constexpr size_t kSizeBytes = 3;
constexpr size_t kApart = 1 << 23;

}  // namespace

uint8_t* WriteBlockHeader(uint32_t entry, const model::Box& box, uint64_t checksum,
                          size_t body_bytes, bool apart, uint8_t* out) {
  if (apart) body_bytes |= kApart;
  out = model::WriteRegion(entry, box, out);
  std::memcpy(out, &checksum, sizeof checksum);
  std::memcpy(out + sizeof checksum, &body_bytes, kSizeBytes);
  return out + sizeof checksum + kSizeBytes;
}

absl::StatusOr<Block> TakeBlock(std::string_view& payload, std::string_view& bodies) {
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(payload.data()),
                                            static_cast<int>(payload.size()));
  Block block;
  size_t body_bytes = 0;
  if (!model::ReadRegion(in, block.region) || !in.ReadLittleEndian64(&block.checksum) ||
      !in.ReadRaw(&body_bytes, kSizeBytes) || model::Volume(block.region.box) > kBandBytes)
    return net::ProtocolError("a block is malformed");
  payload.remove_prefix(in.CurrentPosition());
  std::string_view& rest = (body_bytes & kApart) != 0 ? bodies : payload;
  body_bytes &= ~kApart;
  if (body_bytes > rest.size()) return net::ProtocolError("a block is cut short");
  block.body = std::as_bytes(std::span(rest.substr(0, body_bytes)));
  rest.remove_prefix(body_bytes);
  return block;
}

}  // namespace banyan::feed
