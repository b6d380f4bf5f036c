// A pipeline's profile. Whatever is accepted must have a plan with a finite time.

#include <cmath>

#include "planning/partition/search.h"
#include "tests/fuzz/target.h"

namespace banyan::fuzz {

std::vector<std::string> Seeds() {
  const std::string layer = R"({"name": "a", "parameter_bytes": 4096, "samples": [
    {"micro_batch": 1, "forward_s": 0.011111, "backward_s": 2e-2, "activation_bytes": 1000000},
    {"micro_batch": 4, "forward_s": 0, "backward_s": 6, "activation_bytes": 4, "saved_bytes": 9}]})";
  return {R"({"layers": [)" + layer + "]}",
          R"({"notes": [{}, null], "layers": [)" + layer + ", " + layer + ", " + layer + "]}"};
}

bool Feed(std::string_view input) {
  const absl::StatusOr<partition::Profile> profile = partition::ParseProfile(input, "file");
  if (!profile.ok()) {
    Require(profile.status().message().starts_with("file:"));
    return false;
  }
  const auto workload = partition::Workload::Make(*profile, {.batch = 8, .stages = 2});
  if (!workload.ok()) return true;
  const std::vector<partition::Site> sites = {{.onward = partition::Passage{Rate::Gbps(1)}}, {}};
  Require(std::isfinite(partition::Search(PipelinesAt(*workload, sites)).choice.step_s));
  return true;
}

}  // namespace banyan::fuzz
