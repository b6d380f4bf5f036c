#include "net/wire/round_terms.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/status.h"
#include "net/wire/bytes.h"
#include "net/wire/frame.h"

namespace banyan::net {
namespace {

// Returns the numeric fields in the order of the wire, after a byte of flags and before the
// participants, the intent and the optimizers.
template <typename Terms>
auto Numbers(Terms& terms) {
  return std::tie(terms.proposer, terms.compute_seconds, terms.revision, terms.share, terms.chunks,
                  terms.codecs.up.codec, terms.codecs.up.density, terms.codecs.down.codec,
                  terms.codecs.down.density, terms.need, terms.samples, terms.lag);
}

template <typename Settings>
auto OptimizerFields(Settings& settings) {
  return std::tie(settings.kind, settings.learning_rate, settings.weight_decay, settings.momentum,
                  settings.dampening, settings.beta1, settings.beta2, settings.epsilon,
                  settings.rate_decay, settings.initial_sum);
}

template <typename Fields>
void AppendAll(std::string& bytes, Fields fields) {
  std::apply([&](const auto&... field) { (AppendBytes(bytes, field), ...); }, fields);
}

template <typename Fields>
bool TakeAll(std::string_view& bytes, Fields fields) {
  return std::apply([&](auto&... field) { return (TakeBytes(bytes, field) && ...); }, fields);
}

template <typename List>
void AppendList(std::string& bytes, const List& list) {
  AppendBytes(bytes, static_cast<uint32_t>(list.size()));
  for (const auto item : list) AppendBytes(bytes, item);
}

template <typename List>
bool TakeList(std::string_view& bytes, List& list) {
  uint32_t size = 0;
  if (!TakeBytes(bytes, size) || size > bytes.size()) return false;
  list.resize(size);
  return std::ranges::all_of(list, [&](auto& item) { return TakeBytes(bytes, item); });
}

bool TakeOptimizers(std::string_view bytes, std::vector<kernels::OptimizerSettings>& optimizers) {
  for (uint8_t nesterov = 0; TakeBytes(bytes, nesterov);) {
    kernels::OptimizerSettings& settings = optimizers.emplace_back();
    settings.nesterov = nesterov != 0;
    if (!TakeAll(bytes, OptimizerFields(settings))) return false;
  }
  return true;
}

}  // namespace

bool RoundTerms::AsksTheSameAs(const RoundTerms& other) const {
  return upward && other.upward && optimizers == other.optimizers && exact == other.exact &&
         intent == other.intent && !participants.listed() && !other.participants.listed();
}

std::string RoundTerms::Encode() const {
  std::string bytes;
  AppendBytes(bytes, static_cast<uint8_t>((upward ? 1 : 0) | (averages ? 2 : 0) | (exact ? 4 : 0) |
                                          (offer ? 8 : 0) | (intent.auxiliary ? 16 : 0) |
                                          (invites_ahead ? 32 : 0) | (repeats ? 64 : 0)));
  AppendAll(bytes, Numbers(*this));
  participants.AppendTo(bytes);
  AppendList(bytes, intent.summary);
  AppendList(bytes, intent.scales);
  for (const kernels::OptimizerSettings& settings : optimizers) {
    AppendBytes(bytes, static_cast<uint8_t>(settings.nesterov));
    AppendAll(bytes, OptimizerFields(settings));
  }
  return bytes;
}

absl::StatusOr<RoundTerms> RoundTerms::Decode(std::string_view bytes) {
  RoundTerms terms;
  uint8_t flags = 0;
  const bool whole = TakeBytes(bytes, flags) && TakeAll(bytes, Numbers(terms)) &&
                     std::isfinite(terms.compute_seconds) && std::isfinite(terms.samples) &&
                     terms.samples >= 0 && terms.need <= Need::kAll;
  std::optional<Participants> participants = whole ? Participants::Take(bytes) : std::nullopt;
  if (!participants || !TakeList(bytes, terms.intent.summary) ||
      !TakeList(bytes, terms.intent.scales) || !TakeOptimizers(bytes, terms.optimizers)) {
    return ProtocolError("a round's terms are cut short");
  }
  terms.participants = *std::move(participants);
  terms.offer = (flags & 8) != 0;
  terms.upward = (flags & 1) != 0;
  terms.averages = (flags & 2) != 0;
  terms.exact = (flags & 4) != 0;
  terms.intent.auxiliary = (flags & 16) != 0;
  terms.invites_ahead = (flags & 32) != 0;
  terms.repeats = (flags & 64) != 0;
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

}  // namespace banyan::net
