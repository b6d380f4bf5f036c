#include "worker/world.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "net/control/registration.h"
#include "net/io/signals_blocked.h"
#include "worker/join_options.h"

namespace banyan::worker {

absl::StatusOr<std::shared_ptr<World>> World::Join(const Settings& settings) {
  BANYAN_ASSIGN_OR_RETURN(proto::Registration registration, ReadWorkerRegistration(settings));
  // The Python package names the launch itself, since its ranks need no launcher.
  registration.set_launch(settings.Text("launch", registration.launch()));
  BANYAN_ASSIGN_OR_RETURN(const net::MemberOptions options, ReadMemberOptions(settings));
  BANYAN_ASSIGN_OR_RETURN(std::unique_ptr<net::MemberRuntime> runtime,
                          ConnectRuntime(options.WithOneEngine()));
  std::shared_ptr<World> world(new World(std::move(runtime), registration));
  BANYAN_RETURN_IF_ERROR(world->joined_->Wait());
  return world;
}

World::World(std::unique_ptr<net::MemberRuntime> runtime, const proto::Registration& registration)
    : rank_(registration.rank()),
      id_(net::WorldOf(registration)),
      options_(net::JobOptions::Of(registration.options())),
      timeout_(absl::Milliseconds(registration.timeout_ms())),
      runtime_(std::move(runtime)),
      member_(runtime_->context(), registration, Completing(joined_)) {
  const net::SignalsBlocked blocked;
  thread_ = std::jthread(std::bind_front(&World::Run, this));
}

World::~World() = default;

void World::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "banyan-groups");
  runtime_->Run(member_, stop).IgnoreError();
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  WindUp();
}

void World::WindUp() {
  for (Request& request : std::exchange(requests_, {})) request(member_);
  while (member_.TakeSteps()) absl::SleepFor(absl::Microseconds(100));
  WakeWaiters();
}

JobId World::NextGroup(const std::vector<Rank>& ranks) {
  const std::lock_guard lock(mutex_);
  return collective::RankMember::GroupId(id_, ranks, groups_made_[ranks]++);
}

void World::Post(Request request) {
  const std::lock_guard lock(mutex_);
  requests_.push_back(std::move(request));
  if (stopped_) return WindUp();
  if (requests_.size() == 1) runtime_->loop().Post([this] { RunRequests(); });
}

void World::RunRequests() {
  std::unique_lock lock(mutex_);
  std::vector<Request> batch = std::exchange(requests_, {});
  lock.unlock();
  for (Request& request : batch) request(member_);
}

void World::Complete(PendingPtr pending, absl::Status status) {
  completed_.emplace_back(std::move(pending), std::move(status));
  if (completed_.size() == 1 && !stopped_) runtime_->loop().Post([this] { WakeWaiters(); });
}

void World::WakeWaiters() {
  for (auto& [pending, status] : completed_) pending->Complete(std::move(status));
  completed_.clear();
}

}  // namespace banyan::worker
