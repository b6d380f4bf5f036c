// A RoundReport is the payload of kDone. The lead shard tunes the next round by it.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "compress/budget.h"
#include "net/wire/bytes.h"
#include "net/wire/frame.h"
#include "net/wire/path_cost.h"

namespace banyan::net {

struct RoundReport {
  PathCost cost;
  compress::RoundRecord record;

  void Merge(const RoundReport& other) {
    cost.Merge(other.cost);
    record.Merge(other.record);
  }

  std::string_view Encoded() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }

  static absl::StatusOr<RoundReport> Decode(std::string_view bytes) {
    RoundReport report;
    if (TakeBytes(bytes, report) && report.cost.valid() && report.record.valid()) return report;
    return ProtocolError("a round's report is out of range");
  }
};

}  // namespace banyan::net
