// Other people's traffic in a lab: datagrams at a steady rate, which yield to nobody.
#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "planning/topology/topology.h"

namespace banyan::lab {

// It sends at this line rate until the time is up, which may be never. It is for a process in the
// lab that has one thread.
absl::Status SendTraffic(planning::NodeId from, planning::NodeId to, Rate rate,
                         absl::Duration time);

}  // namespace banyan::lab
