// These functions run a publisher's steps on the entries of the library's C boundary.
#pragma once

#include <memory>
#include <span>

#include "banyan/abi.h"
#include "worker/publisher.h"

namespace banyan::worker {

absl::StatusOr<Publisher::Committed> OfferEntries(Publisher& publisher,
                                                  std::span<banyan_entry> entries,
                                                  banyan_version_terms& terms);
feed::BandChecksums CopyEntries(const Publisher::Committed& committed, const void* const* sources,
                                void* const* kept);
void HoldEntries(Publisher& publisher, const Publisher::Committed& committed,
                 const void* const* kept, std::shared_ptr<const void> memory,
                 feed::BandChecksums checksums);

}  // namespace banyan::worker
