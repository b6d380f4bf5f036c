#include "feed/copy.h"

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"
#include "base/status.h"
#include "model/checksum.h"

namespace banyan::feed {

void Contents::Add(Known block) {
  checksums[absl::HashOf(block.part, block.box)] = block.checksum;
  blocks.push_back(std::move(block));
}

std::optional<uint64_t> Contents::ChecksumOf(uint32_t part, const model::Box& box) const {
  const auto found = checksums.find(absl::HashOf(part, box));
  return found == checksums.end() ? std::nullopt : std::optional(found->second);
}

Copy::Copy(const proto::Version& version, Contents contents, std::vector<uint64_t> changed_at)
    : Image(version, contents.arrangement->manifest),
      contents_(std::move(contents)),
      changed_at_(std::move(changed_at)) {
  std::ranges::stable_sort(contents_.blocks, {}, &Contents::Known::part);
}

bool Copy::intact() const {
  return !damaged_ && std::ranges::all_of(contents_.files, &MappedFile::intact);
}

absl::Status Copy::Damaged() const {
  damaged_ = true;
  return absl::DataLossError(absl::StrCat("its copy of version ", version().number(),
                                          " does not match the publisher's checksums"));
}

absl::StatusOr<const std::byte*> Copy::Read(size_t part, model::Interval bytes,
                                            std::vector<std::byte>& /*scratch*/) const {
  if (!contents_.FileOf(part).intact()) return Damaged();
  return contents_.DataOf(part) + bytes.first;
}

absl::StatusOr<uint64_t> Copy::Check(size_t part, size_t checked) const {
  const auto own = std::ranges::equal_range(contents_.blocks, part, {}, &Contents::Known::part);
  if (checked >= own.size()) return 0;
  const Contents::Known& block = own[static_cast<std::ptrdiff_t>(checked)];
  if (!contents_.FileOf(part).intact() ||
      model::Checksum(contents_.Gather(part, block.box, scratch_)) != block.checksum)
    return Damaged();
  return model::Volume(block.box);
}

absl::Status Copy::CheckAll() const {
  for (size_t file = 0; file < contents_.files.size(); ++file) {
    const std::string& start = arrangement().files[file].start;
    if (std::string_view(reinterpret_cast<const char*>(contents_.files[file].data()),
                         start.size()) != start)
      return Damaged();
  }
  for (size_t part = 0; part < parts().size(); ++part) {
    uint64_t checked_bytes = 0;
    for (size_t checked = 0;; ++checked) {
      BANYAN_ASSIGN_OR_RETURN(const uint64_t bytes, Check(part, checked));
      if (bytes == 0) break;
      checked_bytes += bytes;
    }
    if (checked_bytes < model::Volume(parts()[part].box)) return Damaged();
  }
  return absl::OkStatus();
}

}  // namespace banyan::feed
