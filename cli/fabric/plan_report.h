// A PlanReport is what `banyan plan` found. It can be written as text, JSON or a picture.
#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "planning/planner/network.h"
#include "planning/planner/planner.h"

namespace banyan::cli {

// A request that states no size has its times predicted for this payload.
inline constexpr uint64_t kExamplePayload = kGiB;

struct Outcome {
  planning::Demand demand;
  absl::StatusOr<planning::Plan> plan;

  // The remaining fields are for a granted request, within what the earlier requests had left.
  Rate rate;
  Rate bound;  // No plan could beat this rate. It is kUnlimited if no bound is known.
  std::optional<planning::ResourceId> bottleneck;
  uint64_t payload_bytes = 0;
  absl::Duration round;
  // Each baseline is timed at the highest rate that it could get, and is empty if it gets none.
  std::optional<absl::Duration> unicast_round;
  std::optional<absl::Duration> ring_round;
};

struct PlanReport {
  const planning::Network* network = nullptr;
  std::vector<Outcome> outcomes;
  std::vector<Rate> booked;  // Each resource has this much booked after all the requests.
};

// Serves the requests in order. The network must outlive the report.
PlanReport MakeReport(const planning::Network& network, std::vector<planning::Demand> demands);

// Returns text such as "ps0 to gpu[00-07]".
std::string Title(const planning::Topology& topology, const planning::Demand& demand);

void WriteText(const PlanReport& report, std::ostream& out);
void WriteJson(const PlanReport& report, std::ostream& out);
void WriteSvg(const PlanReport& report, std::ostream& out);

}  // namespace banyan::cli
