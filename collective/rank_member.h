// A RankMember is one rank of a world, with all its groups. Like any Member, it is protocol logic.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "collective/group.h"
#include "net/member/member.h"

namespace banyan::collective {

class RankMember final : public net::Member, private net::TransferClient, private Group::Host {
 public:
  // `joined` runs once the scheduler has admitted the rank. Other ranks need not have come by then.
  RankMember(net::MemberContext context, proto::Registration registration, Completion joined);

  // Returns the id of the group of `ranks` that each makes after `earlier` others of the same
  // ranks. The id is the same at all ranks.
  static JobId GroupId(uint64_t world, std::span<const Rank> ranks, uint64_t earlier);

  void Open(Group::Terms terms);
  // These four forward to the Group. For the first two, the group must be open.
  void Start(JobId group, Call call, Group::Readiness is_ready, Completion done);
  void Close(JobId group, Completion done);
  void Abort(JobId group);
  void SetTimeout(JobId group, absl::Duration timeout);

  // Polls `step` until it returns true, or the member ends. It is for work on a GPU.
  using Step = absl::AnyInvocable<bool()>;
  void Repeat(Step step);
  // Tries each step once, and returns whether any is left. An ended member's turns no longer do so.
  bool TakeSteps();

  void Stop() override;

 private:
  struct Entry {
    std::unique_ptr<Group> group;
    absl::Time due = absl::InfinitePast();
  };

  void OnMessage(const proto::SchedulerMessage& message, absl::Time now) override;
  absl::Time Advance(absl::Time now) override;
  void OnFinished() override;
  std::string Label() const override { return absl::StrCat("rank ", rank_, " on ", node()); }
  // A program may compute for hours between two collectives.
  bool waits_out_scheduler() const override { return !joined_; }
  void AskAgain() override;

  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) override;
  absl::Status OnTreeFrame(const net::TreeKey& tree, net::Frame frame) override;
  memory::Payload PlaceData(const net::TreeKey& tree, const net::FrameHeader& header) override;

  void TellScheduler(proto::GroupRequest request) override;
  absl::Status SchedulerState() const override {
    return scheduler_error().value_or(absl::OkStatus());
  }
  void Notice(std::string_view text) override { Notify(text); }

  // Makes the group due in the next turn and returns it, or returns null if it is not open.
  Group* Touch(JobId id);
  net::Closure Farewell() const;

  const Rank rank_;
  Completion joined_;
  bool was_alone_ = false;
  std::map<JobId, Entry> groups_;
  std::vector<Step> steps_;
  absl::Time stepping_since_ = absl::InfiniteFuture();
};

}  // namespace banyan::collective
