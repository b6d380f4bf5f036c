#include "scheduler/feed/version_layout.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "model/checksum.h"
#include "model/manifest.h"
#include "model/region.h"

namespace banyan::scheduler {
namespace {

// Ranks that all have a part divide it where each would get at least this much.
constexpr uint64_t kMinDivision = 64 * kKiB;
// Cuts within the last dimension are at multiples of this, which every element's size divides.
constexpr uint64_t kCutAlignment = 24;

std::string DescribeType(uint32_t rank, const model::Entry& entry) {
  return absl::StrCat("rank ", rank, " has it as ", Printable(entry.dtype), " [",
                      absl::StrJoin(entry.shape, ", "), "]");
}

// Returns stretch `index` of `count` stretches of the box's bytes. It may be empty.
model::Box Division(model::Box box, uint64_t index, uint64_t count) {
  const auto cut = std::ranges::find_if(box, [](const auto& each) { return each.size() > 1; });
  const uint64_t step = cut + 1 == box.end() ? kCutAlignment : 1;
  const model::Interval all = *cut;
  const auto at = [&](uint64_t number) {
    return number == count ? all.end : all.first + all.size() * number / count / step * step;
  };
  *cut = {at(index), at(index + 1)};
  return box;
}

}  // namespace

class VersionLayout::Builder {
 public:
  explicit Builder(std::vector<model::Manifest> shares)
      : shares_(std::move(shares)), duties_(shares_.size()) {}

  absl::StatusOr<VersionLayout> Build() &&;

 private:
  struct Offered {
    Source source;
    model::Box box;
  };

  const model::Entry& EntryAt(Source source) const {
    return shares_[source.rank].entries[source.entry];
  }
  absl::Status Gather();
  // Leaves the parts that are not empty, in order.
  absl::Status Tile(uint32_t entry);
  std::optional<uint32_t> OriginOf(uint32_t entry) const;
  void Divide(uint32_t entry, std::span<const Offered> alike);

  const std::vector<model::Manifest> shares_;
  std::vector<std::vector<uint32_t>> entries_;  // Each share's entries map to the manifest's.
  model::Manifest manifest_;
  std::vector<std::vector<Offered>> offered_;  // The offers are indexed by the manifest's entry.
  std::vector<proto::Duty> duties_;
  VersionLayout layout_;
};

// Entries are in the order in which the ranks first give them.
absl::Status VersionLayout::Builder::Gather() {
  absl::flat_hash_map<std::pair<model::Entry::Kind, std::string_view>, uint32_t> by_name;
  for (uint32_t rank = 0; rank < shares_.size(); ++rank) {
    std::vector<uint32_t>& numbers = entries_.emplace_back();
    manifest_.max_shard_bytes = std::max(manifest_.max_shard_bytes, shares_[rank].max_shard_bytes);
    for (const model::Entry& entry : shares_[rank].entries) {
      const auto [known, added] = by_name.try_emplace({entry.kind, entry.name}, offered_.size());
      if (added) {
        manifest_.entries.push_back(
            {entry.kind, entry.name, entry.dtype, entry.shape, {}, entry.file});
        offered_.emplace_back();
      }
      std::vector<Offered>& all = offered_[known->second];
      all.push_back({{rank, static_cast<uint32_t>(numbers.size())}, entry.PartOrGrid()});
      numbers.push_back(known->second);
      const model::Entry& first = EntryAt(all.front().source);
      if (entry.dtype != first.dtype || entry.shape != first.shape) {
        return Invalid(entry.Label(), ": ", DescribeType(all.front().source.rank, first), ", but ",
                       DescribeType(rank, entry));
      }
    }
  }
  manifest_.is_folder = shares_.front().is_folder;
  manifest_.files = shares_.front().files;
  return absl::OkStatus();
}

absl::Status VersionLayout::Builder::Tile(uint32_t entry) {
  std::vector<Offered>& parts = offered_[entry];
  std::erase_if(parts, [](const Offered& each) { return model::Volume(each.box) == 0; });
  std::ranges::stable_sort(parts, std::less(), &Offered::box);
  const model::Box grid = manifest_.entries[entry].Grid();
  model::BoxSet gaps(grid);
  for (size_t index = 0; index < parts.size(); ++index) {
    const model::Box& box = parts[index].box;
    if ((index == 0 || box != parts[index - 1].box) && gaps.Remove(box) < model::Volume(box))
      return Invalid("rank ", parts[index].source.rank, "'s slice overlaps another");
  }
  if (gaps.empty()) return absl::OkStatus();
  uint64_t first = UINT64_MAX;
  for (const model::Box& gap : gaps.boxes())
    first = std::min(first, model::ExtentIn(grid, gap).first);
  return Invalid("no rank has its byte ", first, " of ", model::Volume(grid));
}

// A tensor is tied to another only if it is at every rank that has some of it.
std::optional<uint32_t> VersionLayout::Builder::OriginOf(uint32_t entry) const {
  std::optional<uint32_t> origin;
  for (const auto& [source, box] : offered_[entry]) {
    const std::optional<uint32_t> own = EntryAt(source).same_as;
    if (!own || origin.value_or(entries_[source.rank][*own]) != entries_[source.rank][*own])
      return std::nullopt;
    origin = entries_[source.rank][*own];
  }
  const auto is_tied = [&](const Offered& each) {
    return EntryAt(each.source).same_as.has_value();
  };
  return origin && std::ranges::none_of(offered_[*origin], is_tied) ? origin : std::nullopt;
}

// A small part's rank follows from its name, so that it stays when other tensors are added.
void VersionLayout::Builder::Divide(uint32_t entry, std::span<const Offered> alike) {
  const model::Box& box = alike.front().box;
  const uint64_t count = std::clamp<uint64_t>(model::Volume(box) / kMinDivision, 1, alike.size());
  const std::string& name = manifest_.entries[entry].name;
  const uint64_t first =
      count == alike.size() ? 0 : model::Checksum(std::as_bytes(std::span(name))) % alike.size();
  for (uint64_t index = 0; index < count; ++index) {
    const model::Box own = count == 1 ? box : Division(box, index, count);
    if (model::Volume(own) == 0) continue;
    const Source source = alike[(first + index) % alike.size()].source;
    model::AppendRegion(entry, own, *duties_[source.rank].mutable_regions());
    duties_[source.rank].add_entries_of_share(source.entry);
  }
}

absl::StatusOr<VersionLayout> VersionLayout::Builder::Build() && {
  BANYAN_RETURN_IF_ERROR(Gather());
  for (uint32_t entry = 0; entry < offered_.size(); ++entry) {
    if (const absl::Status status = Tile(entry); !status.ok())
      return WithContext(status, manifest_.entries[entry].Label());
    layout_.bytes_ += model::Volume(manifest_.entries[entry].Grid());
  }
  if (layout_.bytes_ > model::kMaxModelBytes)
    return Invalid("the version is larger than the limit of ", FormatSize(model::kMaxModelBytes));
  // Any two files in a row are together larger than max_shard_bytes.
  if (const uint64_t size = manifest_.max_shard_bytes;
      size > 0 && std::min(offered_.size(), 2 * layout_.bytes_ / size) > model::kMaxFiles)
    return Invalid("a max_shard_bytes of ", size, " may give more than ", model::kMaxFiles,
                   " files");
  for (uint32_t entry = 0; entry < offered_.size(); ++entry) {
    manifest_.entries[entry].same_as = OriginOf(entry);
    if (manifest_.entries[entry].same_as) continue;
    for (std::span<const Offered> rest = offered_[entry]; !rest.empty();) {
      const auto end =
          std::ranges::find_if(rest, [&](const auto& each) { return each.box != rest[0].box; });
      const std::span<const Offered> alike(rest.begin(), end);
      for (const Offered& twin : alike.subspan(1))
        layout_.twins_.push_back({alike.front().source, twin.source, entry});
      Divide(entry, alike);
      rest = rest.subspan(alike.size());
    }
  }
  BANYAN_RETURN_IF_ERROR(manifest_.Check());
  layout_.manifest_ = net::Document(manifest_.Encode());
  if (layout_.manifest_.body().size() > model::kMaxManifestBytes)
    return Invalid("the names and shapes of the tensors are too many to publish");
  for (const proto::Duty& duty : duties_) layout_.duties_.emplace_back(duty.SerializeAsString());
  return std::move(layout_);
}

absl::StatusOr<VersionLayout> VersionLayout::Of(std::span<const net::Document> shares) {
  std::vector<model::Manifest> decoded;
  for (const net::Document& share : shares) {
    BANYAN_ASSIGN_OR_RETURN(decoded.emplace_back(), model::Manifest::Decode(share.body()));
  }
  BANYAN_ASSIGN_OR_RETURN(VersionLayout layout, Builder(std::move(decoded)).Build());
  for (const net::Document& share : shares) layout.shares_.push_back(share.digest());
  return layout;
}

bool VersionLayout::IsOf(std::span<const net::Document> shares) const {
  return std::ranges::equal(shares, shares_, {}, &net::Document::digest);
}

absl::Status VersionLayout::CheckAgreement(
    std::span<const proto::FeedRequest::Offer> offers) const {
  const auto checksum_of = [&](Source source) {
    const auto& all = offers[source.rank].checksums();
    return source.entry < static_cast<uint32_t>(all.size()) ? all[static_cast<int>(source.entry)]
                                                            : 0;
  };
  for (const auto& [first, second, entry] : twins_) {
    const uint64_t one = checksum_of(first);
    const uint64_t other = checksum_of(second);
    if (one == other || one == 0 || other == 0) continue;
    BANYAN_ASSIGN_OR_RETURN(const model::Manifest decoded,
                            model::Manifest::Decode(manifest_.body()));
    return Invalid(decoded.entries[entry].Label(), ": ranks ", first.rank, " and ", second.rank,
                   " give it different values; give parts as a Slice or under names of their own, "
                   "or give it at one rank");
  }
  return absl::OkStatus();
}

}  // namespace banyan::scheduler
