// Small conversions between control messages and Banyan's own types.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/units.h"
#include "proto/control.pb.h"

namespace banyan::net {

// The largest declaration is about 70 MB: kMaxTensors with the longest names and shapes.
inline constexpr int kMaxControlMessageBytes = 96 * kMiB;

// These keys of gRPC's metadata go on a session, and on the call that proves the token for it.
inline constexpr const char* kVersionKey = "banyan-version";
inline constexpr const char* kHelloKey = "banyan-hello-bin";

// A hop is broken after this long a silence: 1.5 s at the default peer timeout.
inline absl::Duration HopTimeout(absl::Duration peer_timeout) { return peer_timeout * 3 / 20; }

// A server that is told to stop waits this long for its round to end.
inline constexpr absl::Duration kTimeToDrain = absl::Seconds(15);

// The error is worded for the client, and calls the scheduler "it".
inline absl::Status CheckVersions(uint32_t scheduler, uint32_t client) {
  if (scheduler == client) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("it speaks protocol version ", scheduler, " and this process version ", client));
}

inline void ToProto(const absl::Status& status, proto::Error& error) {
  error.set_code(static_cast<int32_t>(status.code()));
  error.set_message(status.message());
}

inline absl::Status FromProto(const proto::Error& error) {
  return {static_cast<absl::StatusCode>(error.code()), error.message()};
}

}  // namespace banyan::net
