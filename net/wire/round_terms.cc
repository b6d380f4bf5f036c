#include "net/wire/round_terms.h"

#include <cmath>

#include "base/status.h"
#include "net/wire/bytes.h"
#include "net/wire/frame.h"

namespace banyan {

std::string RoundTerms::Encode() const {
  std::string bytes;
  AppendBytes(bytes, static_cast<uint8_t>(upward));
  AppendBytes(bytes, static_cast<uint8_t>(averages));
  AppendBytes(bytes, proposer);
  AppendBytes(bytes, revision);
  AppendBytes(bytes, share);
  AppendBytes(bytes, chunks);
  for (const double rate : learning_rates) AppendBytes(bytes, rate);
  return bytes;
}

absl::StatusOr<RoundTerms> RoundTerms::Decode(std::string_view bytes) {
  RoundTerms terms;
  uint8_t upward = 0;
  uint8_t averages = 0;
  const bool whole = TakeBytes(bytes, upward) && TakeBytes(bytes, averages) &&
                     TakeBytes(bytes, terms.proposer) && TakeBytes(bytes, terms.revision) &&
                     TakeBytes(bytes, terms.share) && TakeBytes(bytes, terms.chunks) &&
                     bytes.size() % sizeof(double) == 0;
  if (!whole) return ProtocolError("a round's terms are cut short");
  terms.upward = upward != 0;
  terms.averages = averages != 0;
  for (double rate = 0; TakeBytes(bytes, rate);) terms.learning_rates.push_back(rate);
  return terms;
}

absl::StatusOr<RoundTerms> RoundTerms::DecodeStart(std::string_view bytes) {
  BANYAN_ASSIGN_OR_RETURN(RoundTerms terms, Decode(bytes));
  if (!std::isfinite(terms.share) || terms.share <= 0 || !terms.chunks.valid()) {
    return ProtocolError("a round's grant is out of range");
  }
  return terms;
}

}  // namespace banyan
