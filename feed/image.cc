#include "feed/image.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "absl/crc/crc32c.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "net/io/signals_blocked.h"

namespace banyan::feed {

Image::Image(const proto::Version& version, model::File file, net::ByteRanges ranges,
             std::optional<BlockSums> sums)
    : version_(version),
      file_(std::move(file)),
      revision_(file_.Revision()),
      ranges_(std::move(ranges)),
      sums_(std::move(sums)) {}

// Freeing gigabytes takes so long that the member would pass for frozen.
Image::~Image() {
  if (ranges_.bytes() < 256 * kMiB) return;
  const net::SignalsBlocked blocked;
  std::thread([closed = std::move(file_)] {}).detach();
}

absl::Status Image::Read(uint64_t offset, std::span<std::byte> out) const {
  absl::Status status = file_.Read(offset, out);
  if (intact()) return status;
  return absl::DataLossError(Printable(file_.name()) + " was changed while it was in use");
}

absl::Status Image::ReadChecked(uint64_t offset, std::span<std::byte> out) const {
  if (!sums_) return Read(offset, out);
  constexpr uint64_t kBlock = BlockSums::kBlockBytes;
  const uint64_t first = offset / kBlock * kBlock;
  const uint64_t end =
      std::min((offset + out.size() + kBlock - 1) / kBlock * kBlock, version_.bytes());
  std::vector<std::byte> wider(end - first == out.size() ? 0 : end - first);
  const std::span<std::byte> blocks = wider.empty() ? out : wider;
  BANYAN_RETURN_IF_ERROR(Read(first, blocks));
  if (!sums_->Match(first, blocks)) {
    damaged_ = true;
    return absl::DataLossError(absl::StrCat("its copy of version ", version_.number(),
                                            " does not match the publisher's checksums"));
  }
  if (!wider.empty()) std::ranges::copy(blocks.subspan(offset - first, out.size()), out.begin());
  return absl::OkStatus();
}

uint32_t ChunkChecksum(std::span<const std::byte> bytes) {
  return static_cast<uint32_t>(
      absl::ComputeCrc32c({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

}  // namespace banyan::feed
