#include "net/wire/round_terms.h"

#include <cmath>
#include <tuple>

#include "base/status.h"
#include "net/wire/bytes.h"
#include "net/wire/frame.h"

namespace banyan {
namespace {

// In the order of the wire, after a byte of flags and before the roll and the learning rates.
template <typename Terms>
auto Numbers(Terms& terms) {
  return std::tie(terms.proposer, terms.compute_seconds, terms.revision, terms.share, terms.chunks,
                  terms.codecs.up.codec, terms.codecs.up.density, terms.codecs.down.codec,
                  terms.codecs.down.density, terms.need, terms.samples, terms.lag);
}

}  // namespace

std::string RoundTerms::Encode() const {
  std::string bytes;
  AppendBytes(bytes, static_cast<uint8_t>((upward ? 1 : 0) | (averages ? 2 : 0) | (exact ? 4 : 0) |
                                          (offer ? 8 : 0)));
  std::apply([&](const auto&... numbers) { (AppendBytes(bytes, numbers), ...); }, Numbers(*this));
  roll.AppendTo(bytes);
  for (const double rate : learning_rates) AppendBytes(bytes, rate);
  return bytes;
}

absl::StatusOr<RoundTerms> RoundTerms::Decode(std::string_view bytes) {
  RoundTerms terms;
  uint8_t flags = 0;
  const bool whole =
      TakeBytes(bytes, flags) &&
      std::apply([&](auto&... numbers) { return (TakeBytes(bytes, numbers) && ...); },
                 Numbers(terms)) &&
      std::isfinite(terms.compute_seconds) && std::isfinite(terms.samples) && terms.samples >= 0 &&
      terms.need <= Need::kAll;
  std::optional<Roll> roll = whole ? Roll::Take(bytes) : std::nullopt;
  if (!roll || bytes.size() % sizeof(double) != 0)
    return ProtocolError("a round's terms are cut short");
  terms.roll = *std::move(roll);
  terms.offer = (flags & 8) != 0;
  terms.upward = (flags & 1) != 0;
  terms.averages = (flags & 2) != 0;
  terms.exact = (flags & 4) != 0;
  for (double rate = 0; TakeBytes(bytes, rate);) terms.learning_rates.push_back(rate);
  return terms;
}

absl::StatusOr<RoundTerms> RoundTerms::DecodeStart(std::string_view bytes) {
  BANYAN_ASSIGN_OR_RETURN(RoundTerms terms, Decode(bytes));
  if (!std::isfinite(terms.share) || terms.share <= 0 || !terms.chunks.valid() ||
      !terms.codecs.up.valid() || !terms.codecs.down.valid()) {
    return ProtocolError("a round's grant is out of range");
  }
  return terms;
}

}  // namespace banyan
