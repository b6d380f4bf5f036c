// A `banyan server` process: the root of its trees. It serves one job and ends with it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/member/member.h"
#include "server/aggregator.h"
#include "server/round_lead.h"
#include "server/round_tuner.h"

namespace banyan {

class Shard final : public Member {
 public:
  // With `gpu`, the optimizer runs there.
  Shard(MemberContext context, const std::string& job, std::unique_ptr<gpu::Lane> gpu = nullptr);

  void Stop() override;

 private:
  void OnMessage(const proto::SchedulerMessage& message, absl::Time now) override;
  absl::Time Advance(absl::Time now) override;
  absl::Status OnTreeOpened(const TreePart& part) override;
  void OnTreeClosed(const TreeKey& tree, const absl::Status& cause) override;
  void OnTreeFrame(const TreeKey& tree, Frame frame) override;

  absl::Status OnStart(const proto::Start& start);
  absl::Status OnPlan(const proto::Plan& plan);
  absl::Status Handle(uint32_t tree, Frame frame);
  void StartRound(uint64_t round, RoundTerms terms);
  void SendDown(uint32_t tree, Frame frame);
  void SendResume();
  void FailHere(const absl::Status& cause);

  TreeKey trees_;  // The job, the current epoch and this shard's number.
  std::vector<Rate> rates_;
  std::unique_ptr<gpu::Lane> gpu_;  // Until the job starts.
  std::unique_ptr<Aggregator> aggregator_;

  // In the lead shard only:
  std::optional<RoundLead> lead_;
  std::unique_ptr<RoundTuner> tuner_;
  uint64_t barriers_ = 0;
};

}  // namespace banyan
