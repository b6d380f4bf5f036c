#include "scheduler/addressing.h"

#include "absl/strings/str_cat.h"
#include "net/io/address.h"

namespace banyan {

absl::StatusOr<std::string> HopAddress(const proto::Registration& parent,
                                       const proto::Registration& child) {
  const proto::DataAddress& from = parent.address();
  const proto::DataAddress& to = child.address();
  const bool same_machine = from.beside_scheduler() && to.beside_scheduler();
  if (!to.host_only() || same_machine) return JoinHostPort(to.host(), to.port());
  if (to.any_interface()) {
    // The parent has reached the scheduler at this address, so it reaches the scheduler's machine.
    if (to.beside_scheduler()) return JoinHostPort(from.scheduler_host(), to.port());
    if (!to.outside_host().empty()) return JoinHostPort(to.outside_host(), to.port());
  }
  if (parent.node() == child.node()) return JoinHostPort(to.host(), to.port());
  return absl::FailedPreconditionError(absl::StrCat(
      "it takes data only at ", to.host(),
      ", which other machines cannot reach; start it with "
      "--interface or --listen on the cluster's network, and with BANYAN_TOKEN or --insecure"));
}

}  // namespace banyan
