// A Discovery is one run of probes over a set of hosts. It finds their racks by hop counts, or
// where those show nothing by contention, and then measures the rates. It does no I/O: its owner
// has the steps carried out, one at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/discovery/contention.h"
#include "planning/discovery/hop_counts.h"
#include "planning/discovery/probes.h"
#include "planning/discovery/rates.h"

namespace banyan::planning {

class Discovery {
 public:
  // `cards` has the speed of each host's cards, or 0. Without `bursts`, it only counts hops, and
  // finds no rates.
  Discovery(std::vector<Rate> cards, bool bursts, uint64_t seed);

  // Next returns nothing once all is over. Take gets one outcome for each probe of the step that
  // Next gave last. Each phase has the same two methods.
  std::optional<ProbeStep> Next();
  void Take(const ProbeStep& step, std::span<const ProbeOutcome> outcomes);

  // Returns the findings, after the last step. An error says why the probes were of no use.
  absl::StatusOr<Findings> Result() const;

 private:
  const std::vector<Rate> cards_;
  const bool bursts_;
  const uint64_t seed_;
  std::optional<FabricShape> shape_;
  // Each phase begins when the one before it has ended, unless it is not needed.
  HopCountPhase hop_counts_;
  std::optional<ContentionPhase> contention_;
  std::optional<RatePhase> rates_;
};

}  // namespace banyan::planning
