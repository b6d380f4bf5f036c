// SendTraffic emulates other people's traffic in a lab: steady datagrams that yield to nobody.
#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "planning/topology/topology.h"

namespace banyan::lab {

// Sends at this line rate until the time is up, which may be never. The caller must be in the lab,
// and have one thread.
absl::Status SendTraffic(planning::NodeId from, planning::NodeId to, Rate rate,
                         absl::Duration time);

}  // namespace banyan::lab
