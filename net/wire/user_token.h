// The token of processes that were given none. It keeps the host's other users out.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace banyan::net {

// Reads ~/.config/banyan/token, which is made on first use. A user who cannot write there gets
// one in a private folder under /tmp.
absl::StatusOr<std::string> ReadUserToken();

}  // namespace banyan::net
