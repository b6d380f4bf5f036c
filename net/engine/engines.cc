#include "net/engine/engines.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace banyan::net {

Engines::Pause::Pause(Engines& all) : all_(all) {
  if (all.pauses_++ > 0 || all.size() == 1) return;
  if (all.park_) parked_ = all.park_();
  for (const auto& engine : all.engines_ | std::views::drop(1)) engine->RunTasks();
}

Engines::Pause::~Pause() {
  if (--all_.pauses_ > 0) return;
  for (const auto& engine : all_.engines_ | std::views::drop(1)) engine->context_.wake();
}

void Engines::Pause::Settle() const {
  for (bool ran = all_.size() > 1; std::exchange(ran, false);) {
    for (const auto& engine : all_.engines_) ran |= engine->RunTasks();
  }
}

Engines::Engines(const std::vector<EngineContext>& contexts, Park park, const ClusterKey& key,
                 EngineObserver& observer)
    : park_(std::move(park)), observer_(observer) {
  for (const EngineContext& own : contexts)
    engines_.push_back(std::make_unique<Engine>(*this, engines_.size(), own, key));
}

Engines::~Engines() { Shut(); }

void Engines::Shut() {
  for (const auto& engine : engines_) engine->tasks_->Close();
}

void Engines::Post(size_t engine, TaskQueue::Task task) {
  engine == 0 || pauses_ > 0 ? task() : engines_[engine]->tasks_->Push(std::move(task));
}

void Engines::PostHome(const Engine& from, TaskQueue::Task task) {
  from.is_home() ? task() : home().tasks_->Push(std::move(task));
}

void Engines::ForEach(absl::FunctionRef<void(Engine&)> visit) {
  const Pause pause(*this);
  for (const auto& engine : engines_) visit(*engine);
}

void Engines::Fail(const Engine& from, absl::Status cause) {
  Mute();
  PostHome(from, [this, cause = std::move(cause)] { observer_.OnClientFailed(cause); });
}

uint64_t Engines::moved_tensor_bytes() const {
  uint64_t bytes = home().counters().tensor_bytes();
  for (const auto& engine : engines_ | std::views::drop(1))
    bytes += engine->moved_tensor_bytes_.load(std::memory_order_relaxed);
  return bytes;
}

void Engines::Attach(TransferClient& client, std::optional<Purpose> purpose) {
  clients_[purpose] = &client;
}

void Engines::Detach(const TransferClient& client) {
  absl::erase_if(clients_, [&](const auto& entry) { return entry.second == &client; });
  ForEach([&](Engine& engine) { engine.Forget(client); });
}

TransferClient* Engines::ClientFor(Purpose purpose) const {
  auto client = clients_.find(purpose);
  if (client == clients_.end()) client = clients_.find(std::nullopt);
  return client == clients_.end() ? nullptr : client->second;
}

bool Engines::Has(const TransferClient* client) const {
  return std::ranges::count(clients_ | std::views::values, client) > 0;
}

TaskQueue::Task Courier::Guard(Engine& at, absl::AnyInvocable<absl::Status()> task) const {
  return [&at, alive = std::weak_ptr(alive_), task = std::move(task)]() mutable {
    if (alive.expired()) return;
    if (absl::Status status = task(); !status.ok()) at.all().Fail(at, std::move(status));
  };
}

}  // namespace banyan::net
