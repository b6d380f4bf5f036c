// A publisher's two steps, for the entries of the library's C boundary.
#pragma once

#include <memory>
#include <span>

#include "banyan/abi.h"
#include "worker/publisher.h"

namespace banyan::worker {

absl::StatusOr<Publisher::Committed> OfferEntries(Publisher& publisher,
                                                  std::span<banyan_entry> entries,
                                                  banyan_version_terms& terms);
void HoldEntries(Publisher& publisher, const Publisher::Committed& committed,
                 const void* const* kept, std::shared_ptr<const void> memory);

}  // namespace banyan::worker
