// The error of gRPC's and HTTP's servers, which do not say why they could not bind.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "net/io/address.h"

namespace banyan::net {

inline absl::Status CannotListen(const HostPort& bind) {
  return absl::UnavailableError(
      absl::StrCat("cannot listen on ", JoinHostPort(bind.host, bind.port),
                   ": the port is in use, or the address is not this host's"));
}

}  // namespace banyan::net
