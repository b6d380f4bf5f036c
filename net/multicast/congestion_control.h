// CongestionControl sets the share of its grant at which a multicast runs: cut sharply on loss, and
// regained in small steps.
//
// Each receiver's losses are counted apart. Their sum grows with the number of receivers, and would
// stall a large multicast even when no link is congested. A little loss is taken for noise, since
// the bandwidth is reserved.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/units.h"
#include "net/multicast/receipt.h"

namespace banyan::net {

class CongestionControl {
 public:
  explicit CongestionControl(size_t receivers) : paid_at_(receivers) {}

  double share() const { return share_; }

  void OnSent(uint64_t bytes) {
    sent_ += bytes;
    share_ = std::min(1.0, share_ + kRisePerByte * static_cast<double>(bytes));
  }

  // Returns whether the multicast has slowed down. Bytes sent before the last slowdown are ignored.
  bool OnLost(const Gaps::Gap& gap) {
    if (gap.range.first < slowed_at_) return false;
    uint64_t worst = 0;
    for (const IndexSet::Run& run : gap.receivers.runs()) {
      for (size_t each = run.begin; each < std::min<size_t>(run.end, paid_at_.size()); ++each) {
        paid_at_[each] = std::max(paid_at_[each], sent_) + gap.range.size() * kSentForEachLost;
        worst = std::max(worst, paid_at_[each]);
      }
    }
    if (worst <= sent_ + kMaxExcess * kSentForEachLost) return false;
    share_ = std::max(share_ * kCut, kMinShare);
    slowed_at_ = sent_;
    std::ranges::fill(paid_at_, 0);
    return true;
  }

 private:
  static constexpr uint64_t kSentForEachLost = 50;
  // With segmentation offload, up to 64 KiB are lost at a time.
  static constexpr uint64_t kMaxExcess = 256 * kKiB;
  static constexpr double kCut = 0.7;
  static constexpr double kMinShare = 1.0 / 64;
  static constexpr double kRisePerByte = 1.0 / (32 * kMiB);

  double share_ = 1;
  uint64_t sent_ = 0;
  uint64_t slowed_at_ = 0;
  // For each receiver, this says how much must be sent to excuse its losses.
  std::vector<uint64_t> paid_at_;
};

}  // namespace banyan::net
