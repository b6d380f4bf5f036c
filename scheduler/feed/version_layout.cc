#include "scheduler/feed/version_layout.h"

#include <algorithm>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "model/model.h"
#include "model/safetensors.h"

namespace banyan::scheduler {
namespace {

struct Offered {
  const proto::Slice* slice;
  size_t rank;
  int index;
};

std::string Describe(const Offered& offered) {
  return absl::StrCat("rank ", offered.rank, " has it as ", Printable(offered.slice->dtype()), " [",
                      absl::StrJoin(offered.slice->shape(), ", "), "]");
}

absl::StatusOr<uint64_t> WholeBytes(const proto::Slice& slice) {
  const std::optional<uint64_t> element_size = model::DtypeSize(slice.dtype());
  if (!element_size) return Invalid("its type ", Quoted(slice.dtype()), " is unknown");
  if (slice.name().empty() || slice.name().size() > model::kMaxTensorNameBytes ||
      !model::CheckStorable(slice.name()).ok()) {
    return Invalid("a name must be 1 to ", model::kMaxTensorNameBytes,
                   " bytes of UTF-8, and not __metadata__");
  }
  if (slice.shape().size() > static_cast<int>(model::kMaxDimensions))
    return Invalid("it has more than ", model::kMaxDimensions, " dimensions");
  auto bytes = static_cast<double>(*element_size);
  for (const int64_t extent : slice.shape()) {
    if (extent < 0) return Invalid("it has a negative dimension, ", extent);
    bytes *= static_cast<double>(extent);
  }
  if (bytes <= static_cast<double>(model::kMaxModelBytes)) return static_cast<uint64_t>(bytes);
  return Invalid("it is larger than the limit of ", FormatSize(model::kMaxModelBytes));
}

// Leaves the slices that count, in order. Returns the tensor's size.
absl::StatusOr<uint64_t> Tile(std::vector<Offered>& slices) {
  const Offered model = slices.front();
  BANYAN_ASSIGN_OR_RETURN(const uint64_t bytes, WholeBytes(*model.slice));
  for (const Offered& other : slices) {
    if (other.slice->dtype() != model.slice->dtype() ||
        !std::ranges::equal(other.slice->shape(), model.slice->shape())) {
      return Invalid(Describe(model), ", but ", Describe(other));
    }
  }
  const auto place = [](const Offered& each) {
    return std::pair(each.slice->first_byte(), each.slice->bytes());
  };
  std::erase_if(slices, [](const Offered& each) { return each.slice->bytes() == 0; });
  std::ranges::stable_sort(slices, {}, place);
  const auto rival = std::ranges::adjacent_find(slices, [&](const Offered& a, const Offered& b) {
    return place(a) == place(b) && a.slice->checksum() != b.slice->checksum();
  });
  if (rival != slices.end()) {
    return Invalid("ranks ", rival[0].rank, " and ", rival[1].rank,
                   " give it different values; give parts as a Slice or under names of their own, "
                   "or give it at one rank");
  }
  slices.erase(std::ranges::unique(slices, {}, place).begin(), slices.end());
  uint64_t covered = 0;
  for (const Offered& each : slices) {
    if (each.slice->first_byte() > covered) break;
    if (each.slice->first_byte() < covered || each.slice->bytes() > bytes - covered)
      return Invalid("rank ", each.rank, "'s slice overlaps another, or the tensor's end");
    covered += each.slice->bytes();
  }
  if (covered < bytes) return Invalid("no rank has its byte ", covered, " of ", bytes);
  return bytes;
}

}  // namespace

absl::StatusOr<VersionLayout> LayOutVersion(std::span<const proto::FeedRequest::Offer> offers) {
  VersionLayout layout{.bytes = offers.front().file_bytes()};
  absl::btree_map<std::string_view, std::vector<Offered>> by_name;
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    const proto::FeedRequest::Offer& offer = offers[rank];
    if (offer.has_number() != offers.front().has_number() ||
        offer.number() != offers.front().number()) {
      return Invalid("ranks 0 and ", rank, " give the version different numbers");
    }
    layout.offsets.emplace_back(offer.slices_size());
    for (int index = 0; index < offer.slices_size(); ++index)
      by_name[offer.slices(index).name()].push_back({&offer.slices(index), rank, index});
  }
  if (by_name.size() > model::kMaxTensors)
    return Invalid(by_name.size(), " tensors are more than the limit of ", model::kMaxTensors);

  std::vector<model::StoredTensor> tensors;
  for (auto& [name, slices] : by_name) {
    const proto::Slice& first = *slices.front().slice;
    const absl::StatusOr<uint64_t> bytes = Tile(slices);
    if (!bytes.ok()) return WithContext(bytes.status(), "tensor " + Quoted(name));
    tensors.push_back(
        {first.name(), first.dtype(), {first.shape().begin(), first.shape().end()}, 0, *bytes});
    layout.bytes += *bytes;
  }
  if (layout.bytes > model::kMaxModelBytes)
    return Invalid("the version is larger than the limit of ", FormatSize(model::kMaxModelBytes));
  if (offers.front().file_bytes() > 0) return layout;

  // Loaders such as Hugging Face's insist on this entry.
  layout.header = model::LayOutSafetensors(tensors, {{"format", "pt"}});
  layout.bytes += layout.header.size();
  for (const model::StoredTensor& tensor : tensors) {
    for (const auto& [slice, rank, index] : by_name.at(tensor.name))
      layout.offsets[rank][index] = tensor.offset + slice->first_byte();
  }
  return layout;
}

}  // namespace banyan::scheduler
