// Trace counts the routers on the way to other members, without privileges. It starts a TCP
// connection to a member's data port with each small time to live, and the least that gets through
// gives the count. So it needs no further open port, and no answer from the routers. Where the
// second router does answer, its address tells equal-cost paths apart.
#pragma once

#include <functional>

#include "net/io/event_loop.h"
#include "proto/control.pb.h"

namespace banyan::net {

// Trace is called on the loop's thread. `done` runs there later, unless the loop has stopped.
void Trace(EventLoop& loop, const proto::Probe& order, std::function<void(proto::Probed)> done);

}  // namespace banyan::net
