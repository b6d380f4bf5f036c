// The address at which a parent dials a child.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace banyan {

// Never gives a loopback or container-bridge address to a parent on another machine: another of the
// child's addresses stands in, or the error says which flag is needed.
absl::StatusOr<std::string> HopAddress(const proto::Registration& parent,
                                       const proto::Registration& child);

}  // namespace banyan
