// This file implements the part of the C boundary that is under a publisher.
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/collect.h"
#include "base/status.h"
#include "worker/abi_support.h"
#include "worker/join_options.h"
#include "worker/publisher.h"

struct banyan_publisher {
  std::unique_ptr<banyan::worker::Publisher> publisher;
  banyan::worker::Publisher::Committed committed;  // This version awaits banyan_hold.
  banyan::feed::BandChecksums checksums;
};

namespace banyan::worker {
namespace {

absl::StatusOr<model::Entry> EntryOf(const banyan_entry& given) {
  model::Entry entry{
      .kind = given.is_file ? model::Entry::Kind::kFile : model::Entry::Kind::kTensor,
      .name = {given.name, given.name_size},
      .dtype = given.dtype,
      .shape = {given.shape, given.shape + given.dimensions}};
  if (given.same_as >= 0) entry.same_as = NarrowedIndex(given.same_as);
  if (given.part == nullptr) return entry;
  BANYAN_RETURN_IF_ERROR(entry.Check());
  std::vector<model::Interval> elements;
  elements.reserve(given.dimensions);
  for (size_t dimension = 0; dimension < given.dimensions; ++dimension)
    elements.push_back({given.part[2 * dimension], given.part[2 * dimension + 1]});
  BANYAN_ASSIGN_OR_RETURN(entry.part, entry.BoxOf(elements));
  return entry;
}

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

}  // namespace

extern "C" {

banyan_handle* banyan_open_publisher(const char* const* settings, size_t count,
                                     banyan_publisher** publisher) noexcept {
  const Settings given = SettingsOf(settings, count);
  const auto registration = ReadWorkerRegistration(given);
  if (!registration.ok()) return HandleFor(registration.status());
  auto opened = Publisher::Open(given, *registration);
  if (!opened.ok()) return HandleFor(opened.status());
  *publisher = std::make_unique<banyan_publisher>(*std::move(opened)).release();
  return HandleFor(absl::OkStatus());
}

banyan_handle* banyan_offer(banyan_publisher* publisher, banyan_entry* entries, size_t count,
                            banyan_version_terms* terms) noexcept {
  auto committed = OfferEntries(*publisher->publisher, {entries, count}, *terms);
  publisher->committed = committed.value_or(Publisher::Committed());
  publisher->checksums = {};
  return HandleFor(committed.status());
}

void banyan_copy_kept(banyan_publisher* publisher, const void* const* sources,
                      void* const* kept) noexcept {
  const std::shared_ptr<const feed::Duty>& duty = publisher->committed.duty;
  if (!duty) return;
  const auto copy_of = [&](const feed::Duty::Source& source) {
    return feed::PartCopy{static_cast<const std::byte*>(sources[source.entry]),
                          static_cast<std::byte*>(kept[source.entry])};
  };
  publisher->checksums = feed::CopyParts(duty->parts, Collect(duty->sources, copy_of));
}

void banyan_hold(banyan_publisher* publisher, const void* const* kept, void (*release)(void*),
                 void* context) noexcept {
  std::shared_ptr<const void> memory(context, release);
  const auto [commitment, duty] = std::exchange(publisher->committed, {});
  if (!duty) return;
  const auto data_of = [&](const feed::Duty::Source& source) {
    return static_cast<const std::byte*>(kept[source.entry]);
  };
  publisher->publisher->Hold(
      std::make_shared<feed::Snapshot>(commitment, duty, Collect(duty->sources, data_of),
                                       std::move(memory), std::move(publisher->checksums)));
}

void banyan_pass_version(banyan_publisher* publisher, const char* why, size_t size) noexcept {
  publisher->publisher->Pass({why, size});
}

banyan_handle* banyan_await_subscribers(banyan_publisher* publisher, bool counted,
                                        uint32_t* replicas) noexcept {
  const auto reach =
      publisher->publisher->AwaitSubscribers(counted ? std::optional(*replicas) : std::nullopt);
  if (reach.ok()) *replicas = reach->replicas();
  return HandleFor(reach.status());
}

void banyan_destroy_publisher(banyan_publisher* publisher) noexcept { delete publisher; }

}  // extern "C"
}  // namespace banyan::worker
