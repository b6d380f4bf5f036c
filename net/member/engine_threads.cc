#include "net/member/engine_threads.h"

#include <pthread.h>

#include <latch>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "net/io/signals_blocked.h"

namespace banyan::net {

EngineThreads::EngineThreads(size_t engines, const ClusterKey& key) : pools_(engines) {
  for (memory::BufferPool& pool : pools_) resources_.emplace_back(pool, key);
}

std::vector<EngineContext> EngineThreads::Contexts() {
  std::vector<EngineContext> contexts;
  for (Resources& each : resources_) {
    EventLoop& loop = each.loop;
    contexts.push_back(
        {.transport = each.transport,
         .pool = each.pool,
         .multicasts = {.network = &each.udp},
         .budget = TurnBudget(TurnBudget::kUsualBytes, [&loop] { loop.RequestTurn(); }),
         .wake = [&loop] { loop.Post([] {}); }});
  }
  return contexts;
}

// An engine's events never block, so each thread arrives within one turn.
std::shared_ptr<void> EngineThreads::Park() {
  if (threads_.empty()) return nullptr;
  struct Gate {
    explicit Gate(size_t threads) : arrivals(static_cast<std::ptrdiff_t>(threads)) {}
    std::latch arrivals;
    std::latch open{1};
  };
  const auto gate = std::make_shared<Gate>(threads_.size());
  for (Resources& each : resources_ | std::views::drop(1)) {
    each.loop.Post([gate] {
      gate->arrivals.count_down();
      gate->open.wait();
    });
  }
  gate->arrivals.wait();
  return {gate.get(), [gate](Gate* /*same*/) { gate->open.count_down(); }};
}

void EngineThreads::Run(Member& member) {
  for (size_t index = 1; index < resources_.size(); ++index) {
    const SignalsBlocked blocked;
    threads_.emplace_back([this, &member, index] { RunEngine(member, index); });
  }
  Resources& home = resources_.front();
  home.loop.Run([&](absl::Time now) {
    // The turn comes after the count, so that it takes back all that those engines had borrowed.
    const bool others_drained = drained_ == threads_.size();
    const absl::Time wake = member.Poll(now);
    home.transport.Flush();
    if (!member.outcome()) return wake;
    home.transport.CloseAll();
    if (others_drained && home.transport.connections() == 0) home.loop.Stop();
    return absl::InfiniteFuture();
  });
  for (Resources& each : resources_ | std::views::drop(1))
    each.loop.Post([&each] { each.loop.Stop(); });
  threads_.clear();
  member.Shut();
}

// The thread goes on after its connections have closed, since a pause needs all threads.
void EngineThreads::RunEngine(Member& member, size_t index) {
  pthread_setname_np(pthread_self(), absl::StrCat("engine ", index).c_str());
  Resources& own = resources_[index];
  bool drained = false;
  own.loop.Run([&](absl::Time now) {
    const absl::Time wake = member.PollEngine(index, now);
    own.transport.Flush();
    if (!member.outcome()) return wake;
    own.transport.CloseAll();
    if (own.transport.connections() == 0 && !std::exchange(drained, true)) {
      ++drained_;
      resources_.front().loop.Post([] {});
    }
    return absl::InfiniteFuture();
  });
}

}  // namespace banyan::net
