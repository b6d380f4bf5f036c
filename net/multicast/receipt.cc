#include "net/multicast/receipt.h"

#include <algorithm>

#include "net/wire/frame.h"
#include "proto/plan.pb.h"

namespace banyan::net {

void Gaps::SplitAt(uint64_t offset) {
  const auto across = gaps_.upper_bound(offset);
  if (across == gaps_.end() || across->second.range.first >= offset) return;
  Gap before = across->second;
  before.range.end = across->second.range.first = offset;
  gaps_.emplace(offset, std::move(before));
}

void Gaps::Add(ByteRanges::Range range, const IndexSet& receivers) {
  if (range.first >= range.end) return;
  SplitAt(range.first);
  SplitAt(range.end);
  for (uint64_t at = range.first; at < range.end;) {
    const auto next = gaps_.upper_bound(at);
    if (next != gaps_.end() && next->second.range.first == at) {
      next->second.receivers.Add(receivers);
      at = next->first;
      continue;
    }
    const uint64_t end =
        next == gaps_.end() ? range.end : std::min(range.end, next->second.range.first);
    gaps_.emplace(end, Gap{{at, end}, receivers});
    at = end;
  }
}

void Gaps::DropBelow(uint64_t offset) {
  SplitAt(offset);
  gaps_.erase(gaps_.begin(), gaps_.upper_bound(offset));
}

std::string Receipt::Encode() const {
  proto::MulticastReceipt out;
  out.set_taken(taken);
  out.set_seen(seen);
  for (const auto& [end, gap] : gaps.by_end()) {
    proto::MulticastReceipt::Gap& added = *out.add_gaps();
    added.set_first(gap.range.first);
    added.set_end(end);
    added.set_receivers(gap.receivers.Encoded());
  }
  return out.SerializeAsString();
}

absl::StatusOr<Receipt> Receipt::Decode(std::string_view bytes) {
  proto::MulticastReceipt in;
  if (!in.ParseFromString(bytes)) return ProtocolError("a multicast's receipt cannot be read");
  Receipt receipt{in.taken(), in.seen()};
  for (const proto::MulticastReceipt::Gap& gap : in.gaps()) {
    const std::optional<IndexSet> receivers = IndexSet::Decode(gap.receivers());
    if (!receivers) return ProtocolError("a multicast's receipt names nobody");
    receipt.gaps.Add({gap.first(), gap.end()}, *receivers);
  }
  return receipt;
}

}  // namespace banyan::net
