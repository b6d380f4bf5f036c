#include "worker/feed/image.h"

#include <thread>

#include "absl/crc/crc32c.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "net/io/signals_blocked.h"

namespace banyan {

Image::Image(const proto::Version& version, File file, ByteRanges ranges)
    : version_(version),
      file_(std::move(file)),
      revision_(file_.Revision()),
      ranges_(std::move(ranges)) {}

// Freeing gigabytes takes so long that the member would pass for frozen.
Image::~Image() {
  if (ranges_.bytes() < 256 * kMiB) return;
  const SignalsBlocked blocked;
  std::thread([closed = std::move(file_)] {}).detach();
}

absl::Status Image::Read(uint64_t offset, std::span<std::byte> out) const {
  absl::Status status = file_.Read(offset, out);
  if (intact()) return status;
  return absl::DataLossError(Printable(file_.name()) + " was changed while it was in use");
}

uint32_t ChunkChecksum(std::span<const std::byte> bytes) {
  return static_cast<uint32_t>(
      absl::ComputeCrc32c({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

}  // namespace banyan
