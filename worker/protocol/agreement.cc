#include "worker/protocol/agreement.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "net/wire/frame.h"

namespace banyan::worker {
namespace {

// Processors of different kinds round a gradient's norm differently.
constexpr float kScaleTolerance = 1e-5F;

template <typename... Parts>
absl::Status Disagreement(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

absl::Status CompareIntents(const net::RoundIntent& own, const net::RoundIntent& theirs,
                            Rank proposer) {
  if (own.summary != theirs.summary) {
    const std::vector<std::string_view> mine = absl::StrSplit(own.summary, '\n');
    const std::vector<std::string_view> others = absl::StrSplit(theirs.summary, '\n');
    const auto [a, b] = std::ranges::mismatch(mine, others);
    const auto describe = [](const auto& lines, auto line) {
      return line == lines.end() || line->empty() ? "nothing more" : Printable(*line);
    };
    return Disagreement("the ranks differ: it has ", describe(mine, a), ", where rank ", proposer,
                        " has ", describe(others, b));
  }
  if (own.auxiliary != theirs.auxiliary)
    return Disagreement("of it and rank ", proposer, ", only one takes a step in this round");
  const auto close = [](float a, float b) {
    return std::abs(a - b) <= kScaleTolerance * std::abs(a);
  };
  if (std::ranges::equal(own.scales, theirs.scales, close)) return absl::OkStatus();
  return Disagreement("the ranks differ: it and rank ", proposer,
                      " have scaled their gradients by different factors");
}

}  // namespace

absl::Status CheckAgreement(const net::RoundTerms& own, const net::RoundTerms& terms) {
  const Rank proposer = terms.proposer;
  BANYAN_RETURN_IF_ERROR(CompareIntents(own.intent, terms.intent, proposer));
  if (own.samples > 0 ? !terms.participants.listed()
                      : terms.participants.listed() && !own.participants.listed())
    return Disagreement("of it and rank ", proposer, ", only one has set its samples");
  if (own.exact != terms.exact)
    return Disagreement("of it and rank ", proposer, ", only one made this round exact");
  if (own.optimizers.size() != terms.optimizers.size()) return net::ProtocolError("groups differ");
  const auto [mine, theirs] = std::ranges::mismatch(own.optimizers, terms.optimizers);
  if (mine == own.optimizers.end()) return absl::OkStatus();
  const auto group = mine - own.optimizers.begin();
  if (mine->learning_rate == theirs->learning_rate)
    return Disagreement("it and rank ", proposer, " have different settings for group ", group);
  return Disagreement(absl::StrFormat(
      "its learning rate for group %d is %.17g, but rank %d's is %.17g in the same round", group,
      mine->learning_rate, proposer, theirs->learning_rate));
}

}  // namespace banyan::worker
