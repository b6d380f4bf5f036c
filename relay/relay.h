// A Relay runs tree nodes, with nothing else in the process. It knows a job only through the
// streams that are open, and keeps nothing when they close.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "base/units.h"
#include "net/member/member.h"

namespace banyan::relay {

struct RelayOptions {
  // The relay promises at most this much buffer in credits. A tree that needs more is refused.
  uint64_t memory_bytes = kGiB;
  // The planner may send at most this rate through the relay.
  std::optional<Rate> throughput_cap;
};

class Relay final : public net::Member, private net::TransferClient {
 public:
  Relay(net::MemberContext context, const RelayOptions& options);

  void Stop() override;

 private:
  void OnMessage(const proto::SchedulerMessage& message, absl::Time now) override;
  bool waits_out_scheduler() const override { return !promises_.empty(); }
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) override;

  const uint64_t memory_bytes_;
  uint64_t promised_bytes_ = 0;
  absl::flat_hash_map<net::TreeKey, uint64_t> promises_;
};

}  // namespace banyan::relay
