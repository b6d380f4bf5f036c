#include "net/control/registration.h"

#include "base/random.h"

namespace banyan::net {

absl::StatusOr<JobOptions> ValidateWorker(const proto::Registration& registration) {
  BANYAN_ASSIGN_OR_RETURN(JobOptions options, JobOptions::Parse(registration.options()));
  if (registration.rank() >= options.workers())
    return Invalid("--rank ", registration.rank(), " must be below --workers ", options.workers());
  if (registration.timeout_ms() <= 0) return Invalid("--timeout must be above 0");
  const auto* const quorum = std::get_if<mode::Quorum>(&options.consistency());
  if (quorum != nullptr && quorum->deadline &&
      *quorum->deadline >= absl::Milliseconds(registration.timeout_ms())) {
    return Invalid("--deadline must lie between 0 and --timeout, or the job would fail first");
  }
  return options;
}

uint64_t WorldOf(const proto::Registration& registration) {
  uint64_t world = registration.attempt();
  for (const std::string* text : {&registration.job(), &registration.launch()}) {
    world = RandomBits(world, text->size());
    for (const char letter : *text) world = RandomBits(world, static_cast<uint8_t>(letter));
  }
  return world;
}

}  // namespace banyan::net
