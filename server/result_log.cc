#include "server/result_log.h"

#include <ranges>
#include <utility>

#include "net/engine/flow_control.h"

namespace banyan::server {

void ResultLog::SetTrees(size_t trees, uint64_t unsure_bytes) {
  lanes_.assign(trees, {});
  unsure_bytes_ = unsure_bytes;
}

void ResultLog::OnSent(uint32_t tree, const net::Frame& frame, uint64_t left_bytes) {
  Lane& lane = lanes_[tree][frame.header.lane];
  while (!lane.unsure.empty() && lane.unsure.front().end + unsure_bytes_ <= left_bytes)
    lane.unsure.Pop();
  lane.bytes += net::CreditCost(frame);
  lane.unsure.Push({frame, lane.bytes});
}

void ResultLog::Reopen() {
  memory::RingQueue<Entry> later = std::exchange(unsent_, {});
  for (Lane& lane : lanes_ | std::views::join) {
    while (!lane.unsure.empty()) unsent_.Push({lane.unsure.Pop().frame});
  }
  while (!later.empty()) {
    if (Entry entry = later.Pop(); entry.frame.carries_tensor()) unsent_.Push(std::move(entry));
  }
}

void ResultLog::Clear() {
  unsent_.Clear();
  for (Lane& lane : lanes_ | std::views::join) lane.unsure.Clear();
}

}  // namespace banyan::server
