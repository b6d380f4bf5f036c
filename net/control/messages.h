// Small conversions between control messages and Banyan's own types.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/units.h"
#include "proto/control.pb.h"

namespace banyan {

// The largest declaration is about 70 MB: kMaxTensors with the longest names and shapes.
inline constexpr int kMaxControlMessageBytes = 96 * kMiB;

// A hop is broken after this long a silence: 1.5 s at the default peer timeout.
inline absl::Duration HopTimeout(absl::Duration peer_timeout) { return peer_timeout * 3 / 20; }

// How long a server that is told to stop waits for its round to end.
inline constexpr absl::Duration kTimeToDrain = absl::Seconds(15);

inline void ToProto(const absl::Status& status, proto::Error& error) {
  error.set_code(static_cast<int32_t>(status.code()));
  error.set_message(status.message());
}

inline absl::Status FromProto(const proto::Error& error) {
  return {static_cast<absl::StatusCode>(error.code()), error.message()};
}

}  // namespace banyan
