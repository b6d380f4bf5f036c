// A worker's protocol logic: joins, declares, and takes its rounds and barriers through the trees,
// one round at a time. Calls for later rounds wait their turn. The first error ends the member and
// completes every call with it.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/chunk_schedule.h"
#include "model/model.h"
#include "net/member/member.h"
#include "net/wire/round_terms.h"
#include "worker/protocol/call.h"
#include "worker/protocol/call_gate.h"
#include "worker/protocol/worker_round.h"
#include "worker/protocol/worker_trees.h"

namespace banyan {

class WorkerMember final : public Member {
 public:
  // `joined` runs when every rank and shard has registered.
  WorkerMember(MemberContext context, proto::Registration registration, Completion joined);

  // For calls that must wait for a stream, and so for all that follow them.
  CallGate<WorkerMember>& gate() { return gate_; }

  // In this order: Declare once, and after it has completed the rest.
  void Declare(Model model, Completion done, GpuTensors gpus = {});
  void Add(Call call);
  void SetLearningRate(uint32_t group, double rate) { learning_rates_[group] = rate; }
  void MakeRoundExact();
  void EndRound(Completion done);
  void Barrier(Completion done);

  // Leaves once the rounds that were ended have finished. In mid-round it fails the job.
  void Stop() override;

  // The caller has been waiting for a whole timeout. Fails the job, unless data moved meanwhile.
  void CheckStall(absl::Time now);

 private:
  struct Round {
    Round(uint64_t number, const Model& model, WorkerCodec& codec, const absl::Status& error)
        : calls(number, model, codec, error) {}

    WorkerRound calls;
    // Fixed by the first call that needs the round to start.
    std::optional<std::vector<double>> learning_rates;
    bool exact = false;
    std::optional<bool> asked_upward;
    std::optional<Frame> start;
    RoundTerms terms;  // Of `start`.
    bool announced = false;
    bool end_sent = false;
    size_t lanes_finished = 0;  // Over all trees.
    uint64_t up_bytes = 0;
    std::optional<absl::Time> started_at;
    std::optional<absl::Time> ended_at;  // When the caller was first seen to have ended it.
  };

  void OnMessage(const proto::SchedulerMessage& message, absl::Time now) override;
  absl::Time Advance(absl::Time now) override;
  void OnFinished() override;
  proto::Report Report() const override;
  absl::Status OnTreeOpened(const TreePart& part) override;
  void OnTreeClosed(const TreeKey& tree, const absl::Status& cause) override;
  void OnTreeFrame(const TreeKey& tree, Frame frame) override;
  Payload PlaceChunk(const FrameHeader& header, Direct direct) override;

  void OnJobStart(const proto::Start& start);
  absl::Status Handle(Frame frame);
  absl::Status OnRoundStart(Frame frame);
  Round& RoundAt(uint64_t number);
  uint64_t CallsInOpenRound() const;
  // Returns when the GPUs are to be asked again.
  absl::StatusOr<absl::Time> AdvanceRounds(absl::Time now);
  // Returns true where the round has finished.
  absl::StatusOr<bool> AdvanceRound(Round& round, absl::Time now);
  void ReportDone(const Round& round);
  absl::Status CheckTerms(const Round& round) const;
  void AskToBegin(Round& round, absl::Time now);
  void SendToAllTrees(const Frame& frame);
  void SendToLead(FrameType type, uint64_t round, Payload payload = {});
  void FailHere(const absl::Status& cause);

  const Rank rank_;
  const absl::Duration timeout_;
  // Declared before all that holds a loan, which refers to it.
  absl::Status error_;
  Completion joined_;
  Completion declared_;
  const Compression compression_;
  Model model_;
  std::unique_ptr<WorkerCodec> codec_;
  uint32_t lanes_ = 1;
  std::vector<double> learning_rates_;
  std::vector<Block> blocks_;

  WorkerTrees trees_;
  std::unique_ptr<ChunkSchedule> schedule_;
  bool striped_ = false;
  std::optional<absl::Status> departure_;
  bool lead_tree_gone_ = false;

  uint64_t rounds_finished_ = 0;
  uint64_t rounds_ended_ = 0;
  std::deque<Round> rounds_;  // From number `rounds_finished_`.

  // The end of the last round or barrier, from which a step's compute time counts.
  std::optional<absl::Time> step_began_at_;
  absl::Time uploaded_at_;
  bool more_to_upload_ = false;  // In the very next turn.
  CallGate<WorkerMember> gate_{*this};

  uint64_t barriers_passed_ = 0;
  uint64_t barriers_sent_ = 0;
  std::deque<Completion> barriers_;

  bool leaving_ = false;
  bool leave_sent_ = false;
  uint64_t result_bytes_ = 0;
  uint64_t bytes_moved_ = 0;
  absl::Time moved_at_ = absl::InfinitePast();
};

}  // namespace banyan
