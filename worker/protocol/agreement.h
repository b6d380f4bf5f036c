// CheckAgreement checks that a round's terms say what a worker's caller has asked of the round.
#pragma once

#include "absl/status/status.h"
#include "net/wire/round_terms.h"

namespace banyan::worker {

// `own` holds what this worker would have proposed. The error names the first difference, and the
// rank that the terms came from.
absl::Status CheckAgreement(const net::RoundTerms& own, const net::RoundTerms& terms);

}  // namespace banyan::worker
