// What all members must agree on for one round. A worker proposes terms in kBegin; the lead shard
// adds the grant and sends them out in kStart.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/ids.h"

namespace banyan {

struct RoundTerms {
  // False while no worker has anything to send. A second kStart may turn it on in mid-round.
  bool upward = true;
  // By group, as rank `proposer` set them.
  std::vector<double> learning_rates;
  Rank proposer = 0;

  // In kStart only:
  uint64_t epoch = 0;
  double share = 0;  // Every tree may run at this multiple of its planned rate.
  uint32_t chunk_bytes = 0;

  std::string Encode() const;
  static absl::StatusOr<RoundTerms> Decode(std::string_view bytes);
  // Also checks the fields of kStart.
  static absl::StatusOr<RoundTerms> DecodeStart(std::string_view bytes);
};

}  // namespace banyan
