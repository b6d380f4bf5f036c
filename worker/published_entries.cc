#include "worker/published_entries.h"

#include <utility>
#include <vector>

#include "base/status.h"

namespace banyan::worker {
namespace {

absl::StatusOr<model::Entry> EntryOf(const banyan_entry& given) {
  model::Entry entry{
      .kind = given.is_file ? model::Entry::Kind::kFile : model::Entry::Kind::kTensor,
      .name = {given.name, given.name_size},
      .dtype = given.dtype,
      .shape = {given.shape, given.shape + given.dimensions}};
  if (given.same_as >= 0) entry.same_as = given.same_as;
  if (given.part == nullptr) return entry;
  BANYAN_RETURN_IF_ERROR(entry.Check());
  std::vector<model::Interval> elements;
  elements.reserve(given.dimensions);
  for (size_t dimension = 0; dimension < given.dimensions; ++dimension)
    elements.push_back({given.part[2 * dimension], given.part[2 * dimension + 1]});
  BANYAN_ASSIGN_OR_RETURN(entry.part, entry.BoxOf(elements));
  return entry;
}

}  // namespace

absl::StatusOr<Publisher::Committed> OfferEntries(Publisher& publisher,
                                                  std::span<banyan_entry> entries,
                                                  banyan_version_terms& terms) {
  model::Manifest share{.max_shard_bytes = terms.max_shard_bytes};
  Publisher::Terms offered{terms.numbered ? std::optional(terms.number) : std::nullopt,
                           terms.metadata};
  for (banyan_entry& given : entries) {
    absl::StatusOr<model::Entry> entry = EntryOf(given);
    if (!entry.ok()) {
      publisher.Pass(std::string(entry.status().message()));
      return entry.status();
    }
    if (given.checksum != 0) {
      offered.checksums.resize(share.entries.size());
      offered.checksums.push_back(given.checksum);
    }
    share.entries.push_back(*std::move(entry));
    given.first_byte = given.end_byte = 0;
  }
  BANYAN_ASSIGN_OR_RETURN(Publisher::Committed committed,
                          publisher.Offer(share, std::move(offered)));
  terms.number = committed.commitment.version.number();
  if (!committed.duty) return committed;
  for (const auto& [entry, bytes] : committed.duty->sources) {
    entries[entry].first_byte = bytes.first;
    entries[entry].end_byte = bytes.end;
  }
  return committed;
}

feed::BandChecksums CopyEntries(const Publisher::Committed& committed, const void* const* sources,
                                void* const* kept) {
  if (!committed.duty) return {};
  std::vector<feed::PartCopy> copies;
  copies.reserve(committed.duty->sources.size());
  for (const feed::Duty::Source& source : committed.duty->sources) {
    copies.push_back({static_cast<const std::byte*>(sources[source.entry]),
                      static_cast<std::byte*>(kept[source.entry])});
  }
  return feed::CopyParts(committed.duty->parts, copies);
}

void HoldEntries(Publisher& publisher, const Publisher::Committed& committed,
                 const void* const* kept, std::shared_ptr<const void> memory,
                 feed::BandChecksums checksums) {
  if (!committed.duty) return;
  std::vector<const std::byte*> data;
  data.reserve(committed.duty->sources.size());
  for (const feed::Duty::Source& source : committed.duty->sources)
    data.push_back(static_cast<const std::byte*>(kept[source.entry]));
  publisher.Hold(std::make_shared<feed::Snapshot>(committed.commitment, committed.duty,
                                                  std::move(data), std::move(memory),
                                                  std::move(checksums)));
}

}  // namespace banyan::worker
