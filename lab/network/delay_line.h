// Delays what a link carries. A filter at each end turns the packets that arrive there aside into a
// TAP device, and a process holds them for the delay and gives them back. The link itself stays as
// it is, with its rate and its counters. Many kernels are built without netem, which is why this
// does not use it.
#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "lab/network/iproute.h"
#include "planning/topology/topology.h"

namespace banyan::lab {

// Delays one end of the link, in the caller's network namespace. It replaces an earlier delay,
// whose packets are lost. The process ends with the lab. The caller must have one thread.
absl::Status DelayArrivals(planning::LinkId link, absl::Duration delay, const Iproute& iproute);

}  // namespace banyan::lab
