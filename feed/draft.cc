#include "feed/draft.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/collect.h"
#include "base/status.h"
#include "feed/changes.h"
#include "model/checksum.h"

namespace banyan::feed {

Draft::Draft(proto::Version version, Contents contents, Contents left, std::vector<bool> reused,
             CopyPtr base)
    : version_(std::move(version)),
      contents_(std::move(contents)),
      left_(std::move(left)),
      reused_(std::move(reused)),
      base_(std::move(base)),
      progress_(arrangement().parts.size()) {
  const bool alike = base_ && &base_->arrangement() == &arrangement();
  absl::flat_hash_map<uint64_t, uint32_t> in_base;
  for (uint32_t part = 0; base_ && !alike && part < base_->parts().size(); ++part)
    in_base[base_->parts()[part].identity] = part;
  for (uint32_t part = 0; part < progress_.size(); ++part) {
    const Part& own = arrangement().parts[part];
    Progress& progress = progress_[part];
    progress.lacking = model::BoxSet(own.box);
    if (!progress.lacking.empty()) ++lacking_parts_;
    if (const auto found = in_base.find(own.identity); alike || found != in_base.end()) {
      progress.in_base = alike ? part : found->second;
      progress.changed = base_->parts()[*progress.in_base].box != own.box;
    }
  }
  if (base_) contents_.checksums.reserve(base_->contents().checksums.size());
}

net::Document Draft::Expect() {
  awaited_parts_ = lacking_parts_;
  for (Progress& progress : progress_) progress.awaited = progress.lacking;
  if (contents_.blocks.empty()) return arrangement().wanted;
  model::Regions lacking;
  for (size_t part = 0; part < progress_.size(); ++part) {
    for (const model::Box& box : progress_[part].lacking.boxes())
      lacking.push_back({arrangement().parts[part].entry, box});
  }
  return ListOnce(std::move(lacking));
}

absl::Status Draft::TakeBlocks(std::string_view blocks, std::string_view bodies) {
  intact_ = nullptr;
  while (!blocks.empty() && !whole()) {
    BANYAN_ASSIGN_OR_RETURN(const Block block, TakeBlock(blocks, bodies));
    BANYAN_RETURN_IF_ERROR(Take(block));
  }
  return absl::OkStatus();
}

// A delivery brings what any of its subscribers lacks, so this one may already have the block.
absl::Status Draft::Take(const Block& block) {
  const model::Box& box = block.region.box;
  for (auto [part, end] = PartsOfEntry(arrangement().parts, block.region.entry); part < end;
       ++part) {
    Progress& progress = progress_[part];
    if (!model::Contains(arrangement().parts[part].box, box) || !progress.lacking.Overlaps(box))
      continue;
    BANYAN_ASSIGN_OR_RETURN(const bool placed, Place(part, block));
    if (progress.awaited.Remove(box) > 0 && progress.awaited.empty()) --awaited_parts_;
    if (!placed) continue;
    progress.lacking.Remove(box);
    if (progress.lacking.empty()) --lacking_parts_;
    progress.changed = progress.changed || Differs(part, block);
    contents_.Add({static_cast<uint32_t>(part), box, block.checksum});
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Draft::Place(uint32_t part, const Block& block) {
  const model::Box& box = block.region.box;
  const Arrangement::Place& place = arrangement().places[part];
  if (reused_[place.file] && left_.ChecksumOf(part, box) == block.checksum) return true;
  const std::optional<std::span<const std::byte>> start =
      block.is_whole() ? block.body : InBase(part, box);
  // A block with no body is often not in the base, and must then cost the disk nothing.
  const bool asks = block.body.empty();
  if (!start || (asks && model::Checksum(*start) != block.checksum)) return false;
  const model::Box& held = arrangement().parts[part].box;
  const model::Interval extent = model::ExtentIn(held, box);
  BANYAN_RETURN_IF_ERROR(contents_.files[place.file].Prepare(
      {place.offset + extent.first, place.offset + extent.end}));
  // The block is built in place, unless a wrong one could spoil bytes that have come.
  const bool in_place = extent.size() == start->size() && progress_[part].lacking.Has(box);
  const bool has_changes = !asks && !block.is_whole();
  std::span<const std::byte> bytes = *start;
  bool applied = true;
  if (in_place || has_changes) {
    if (!in_place) rebuilt_.resize(bytes.size());
    const std::span<std::byte> built(
        in_place ? contents_.DataOf(part) + extent.first : rebuilt_.data(), bytes.size());
    std::ranges::copy(bytes, built.begin());
    applied = !has_changes || ApplyChanges(block.body, built);
    bytes = built;
  }
  if (!applied || (!asks && model::Checksum(bytes) != block.checksum)) {
    if (in_place) reused_[place.file] = false;
    if (block.is_whole()) return absl::DataLossError("a block has the wrong checksum");
    return false;
  }
  if (!in_place) model::Scatter(bytes.data(), held, box, contents_.DataOf(part));
  return true;
}

std::optional<std::span<const std::byte>> Draft::InBase(uint32_t part, const model::Box& box) {
  const std::optional<uint32_t> own = progress_[part].in_base;
  if (!own || !model::Contains(base_->parts()[*own].box, box)) return std::nullopt;
  const MappedFile& file = base_->contents().FileOf(*own);
  if (&file != intact_ && !file.intact()) return std::nullopt;
  intact_ = &file;
  return base_->contents().Gather(*own, box, gathered_);
}

bool Draft::Differs(uint32_t part, const Block& block) {
  const model::Box& box = block.region.box;
  if (const auto known = base_->contents().ChecksumOf(progress_[part].in_base.value_or(0), box))
    return *known != block.checksum;
  const std::optional<std::span<const std::byte>> before = InBase(part, box);
  return !before || model::Checksum(*before) != block.checksum;
}

absl::StatusOr<std::shared_ptr<Copy>> Draft::Seal() && {
  for (MappedFile& file : contents_.files) BANYAN_RETURN_IF_ERROR(file.Seal());
  std::vector<uint64_t> changed_at = Collect(progress_, [&](const Progress& each) {
    return each.changed ? version_.stamp() : base_->changed_at()[each.in_base.value_or(0)];
  });
  return std::make_shared<Copy>(version_, std::move(contents_), std::move(changed_at));
}

}  // namespace banyan::feed
