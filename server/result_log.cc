#include "server/result_log.h"

#include <utility>

#include "net/engine/engines.h"
#include "net/engine/flow_control.h"

namespace banyan::server {

void ResultLog::SetTrees(std::span<const net::Engine* const> engines, uint64_t unsure_bytes) {
  trees_.clear();
  for (const net::Engine* engine : engines) trees_.push_back({engine});
  unsure_bytes_ = unsure_bytes;
}

void ResultLog::OnSent(uint32_t tree, const net::Frame& frame, uint64_t left_bytes) {
  Lane& lane = trees_[tree].lanes[frame.header.lane];
  while (!lane.unsure.empty() && lane.unsure.front().end + unsure_bytes_ <= left_bytes)
    lane.unsure.Pop();
  lane.bytes += net::CreditCost(frame);
  lane.unsure.Push({frame, lane.bytes});
}

void ResultLog::Reopen() {
  memory::RingQueue<Entry> later = std::exchange(unsent_, {});
  for (Tree& tree : trees_) {
    const net::Engine& home = tree.engine->all().home();
    for (Lane& lane : tree.lanes) {
      while (!lane.unsure.empty())
        unsent_.Push({tree.engine->LendTo(home, lane.unsure.Pop().frame)});
    }
  }
  while (!later.empty()) {
    if (Entry entry = later.Pop(); entry.frame.carries_tensor()) unsent_.Push(std::move(entry));
  }
}

void ResultLog::ForgetSent(uint32_t tree) {
  for (Lane& lane : trees_[tree].lanes) lane.unsure.Clear();
}

}  // namespace banyan::server
