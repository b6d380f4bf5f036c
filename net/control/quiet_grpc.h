// Banyan reports gRPC's failures in its own words. Its copy of Abseil is private, so this leaves a
// host program's logging as it is.
#pragma once

#include <cstdlib>

#include "absl/log/globals.h"

namespace banyan::net {

inline void QuietGrpc() {
  if (std::getenv("GRPC_VERBOSITY") == nullptr)
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
}

}  // namespace banyan::net
