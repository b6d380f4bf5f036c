#include "collective/rank_member.h"

#include <algorithm>
#include <utility>

#include "base/random.h"
#include "gpu/polling.h"

namespace banyan::collective {

RankMember::RankMember(net::MemberContext context, proto::Registration registration,
                       Completion joined)
    : net::Member(std::move(context)),
      net::TransferClient(engine(), net::Purpose::kCollective),
      rank_(registration.rank()),
      joined_(std::move(joined)) {
  registration.set_role(proto::ROLE_RANK);
  Register(std::move(registration));
}

JobId RankMember::GroupId(uint64_t world, std::span<const Rank> ranks, uint64_t earlier) {
  uint64_t id = RandomBits(world, earlier);
  for (const Rank rank : ranks) id = RandomBits(id, rank);
  return JobId{id};
}

void RankMember::Open(Group::Terms terms) {
  const JobId id = terms.id;
  groups_[id].group =
      std::make_unique<Group>(std::move(terms), engine(), static_cast<Group::Host&>(*this));
  if (outcome()) groups_[id].group->End(Farewell());
}

void RankMember::Start(JobId group, Call call, Group::Readiness is_ready, Completion done) {
  Touch(group)->Start(std::move(call), std::move(is_ready), std::move(done));
}

void RankMember::Close(JobId group, Completion done) {
  if (outcome()) return done(absl::OkStatus());
  Touch(group)->Close(std::move(done));
}

void RankMember::Abort(JobId group) {
  if (Group* const open = Touch(group))
    open->End({net::Closure::Reason::kFailed, Label() + " has aborted the group"});
}

void RankMember::SetTimeout(JobId group, absl::Duration timeout) {
  if (Group* const open = Touch(group)) open->set_timeout(timeout);
}

void RankMember::Repeat(Step step) {
  steps_.push_back(std::move(step));
  stepping_since_ = absl::InfiniteFuture();
}

bool RankMember::TakeSteps() {
  std::erase_if(steps_, [](Step& step) { return step(); });
  return !steps_.empty();
}

Group* RankMember::Touch(JobId id) {
  const auto found = groups_.find(id);
  if (found == groups_.end()) return nullptr;
  found->second.due = absl::InfinitePast();
  return found->second.group.get();
}

void RankMember::Stop() { Finish(absl::OkStatus(), net::Closure::Broken(Label() + " has left")); }

net::Closure RankMember::Farewell() const {
  const absl::Status why = outcome().value_or(absl::OkStatus());
  return {net::Closure::Reason::kFailed,
          why.ok() ? Label() + " has left" : absl::StrCat(Label(), ": ", why.message())};
}

void RankMember::OnFinished() {
  for (auto& [id, entry] : groups_) {
    entry.group->End(Farewell());
    entry.group->Advance(absl::InfinitePast());
  }
  if (joined_) std::exchange(joined_, nullptr)(outcome().value_or(absl::OkStatus()));
}

void RankMember::OnMessage(const proto::SchedulerMessage& message, absl::Time now) {
  if (message.has_assembled() && joined_) std::exchange(joined_, nullptr)(absl::OkStatus());
  if (Group* group = message.has_group() ? Touch(JobId{message.group().group()}) : nullptr)
    group->OnOrder(message.group(), now);
}

void RankMember::AskAgain() {
  for (auto& [id, entry] : groups_) Touch(id)->OnNewSession();
}

void RankMember::TellScheduler(proto::GroupRequest request) {
  proto::ClientMessage message;
  *message.mutable_group() = std::move(request);
  Send(std::move(message));
}

absl::Time RankMember::Advance(absl::Time now) {
  // A lead that waits for a grant goes on without one once the scheduler is away.
  const bool all_due =
      std::exchange(was_alone_, scheduler_error().has_value()) != scheduler_error().has_value();
  absl::Time wake = absl::InfiniteFuture();
  for (auto each = groups_.begin(); each != groups_.end();) {
    Entry& entry = each->second;
    const bool due = all_due || entry.due <= now;
    if (due) entry.due = entry.group->Advance(now);
    wake = std::min(wake, entry.due);
    // A spent budget has asked for the next turn, in which the group may have more to submit.
    if (due && engine().budget().spent()) entry.due = absl::InfinitePast();
    each = entry.group->closed() ? groups_.erase(each) : std::next(each);
  }
  if (!TakeSteps()) return wake;
  stepping_since_ = std::min(stepping_since_, now);
  return std::min(wake, gpu::NextPoll(stepping_since_, now));
}

std::optional<net::Closure> RankMember::OnTreeOpened(const net::TreePart& part) {
  Group* const group = Touch(part.key.transfer.job);
  return group != nullptr ? group->OnTreeOpened(part.key)
                          : net::Closure::Departed("it has closed the group");
}

void RankMember::OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) {
  if (Group* const group = Touch(tree.transfer.job)) group->OnTreeClosed(tree, closure);
}

absl::Status RankMember::OnTreeFrame(const net::TreeKey& tree, net::Frame frame) {
  if (Group* const group = Touch(tree.transfer.job)) group->OnFrame(tree, std::move(frame));
  return absl::OkStatus();
}

memory::Payload RankMember::PlaceData(const net::TreeKey& tree, const net::FrameHeader& header) {
  const auto found = groups_.find(tree.transfer.job);
  return found != groups_.end() ? found->second.group->Place(tree, header) : memory::Payload();
}

}  // namespace banyan::collective
