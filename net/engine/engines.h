// Engines holds a process's engines, each of which has a thread, and lets them communicate.
//
// Engine 0 is the home engine. Its thread also runs the member's session with the scheduler and all
// TransferClients. Every engine moves the chunks of its own trees, through a StripeClient.
// Three rules keep them apart without locks:
//
// - An engine and its payloads are used by one thread at a time. A payload goes to another engine
//   only as a loan, from Engine::Lend.
// - Engines talk by posting tasks, and only to or from the home engine. Tasks keep their order.
// - Whatever else the engines read changes only during a Pause, or while the protocol gives them no
//   work.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "net/engine/engine.h"

namespace banyan::net {

// The engines' owner implements EngineObserver, and passes the faults of their hops on to the
// scheduler. It is called on the home engine's thread.
class EngineObserver {
 public:
  // A client has found a frame to be wrong, or cannot go on.
  virtual void OnClientFailed(const absl::Status& cause) = 0;
  // One of this process's own hops has fallen silent, or could not be opened. The tree closes next.
  virtual void OnHopDead(const TreeKey& /*tree*/, std::string_view /*parent*/,
                         std::string_view /*child*/, std::string_view /*cause*/) {}
  // Datagrams do not work at this process. The tree closes next.
  virtual void OnMulticastUnusable(const TreeKey& /*tree*/, std::string_view /*cause*/) {}
  // Gets the frames of probes, which belong to no stream.
  virtual void OnBurstFrame(ConnectionId /*connection*/, const Frame& /*frame*/) {}
  // A connection has opened whose round trip is longer than windows are made for.
  virtual void OnHopFar() {}
  virtual void OnHopSlow(const TreeKey& /*tree*/, const TreePart::Child& /*child*/) {}

 protected:
  ~EngineObserver() = default;
};

class Engines {
 public:
  // Stops the other engines' threads between two events, until the result is destroyed.
  using Park = std::function<std::shared_ptr<void>()>;

  // While a Pause exists, the home engine's thread may use every engine, and the tasks that it
  // posts run at once. All that it had posted before have run. Pauses may nest.
  class Pause {
   public:
    explicit Pause(Engines& all);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

    // Runs the tasks that wait for the home engine too, so that nothing is under way between
    // engines. No such task may call it.
    void Settle() const;

   private:
    Engines& all_;
    std::shared_ptr<void> parked_;
  };

  // `park` may be null where the engines have no threads of their own.
  Engines(const std::vector<EngineContext>& contexts, Park park, const ClusterKey& key,
          EngineObserver& observer);
  ~Engines();

  size_t size() const { return engines_.size(); }
  Engine& operator[](size_t index) const { return *engines_[index]; }
  Engine& home() const { return *engines_.front(); }

  // Runs `task` on one engine's thread, or on the home engine's. Where that is the caller's own,
  // it runs at once.
  void Post(size_t engine, TaskQueue::Task task);
  void PostHome(const Engine& from, TaskQueue::Task task);
  // Calls `visit` on every engine, during a pause.
  void ForEach(absl::FunctionRef<void(Engine&)> visit);

  // Mute stops all frames to clients, as the process is about to end. Any thread may call both.
  void Mute() { muted_.store(true, std::memory_order_relaxed); }
  bool muted() const { return muted_.load(std::memory_order_relaxed); }
  // Tells the observer of a client's error, and mutes the clients.
  void Fail(const Engine& from, absl::Status cause);

  // Returns the bytes of tensor that all engines had sent and received by their last turns.
  uint64_t moved_tensor_bytes() const;

  // The engines' threads have ended. Tasks are dropped from now on, which returns every loan.
  void Shut();

 private:
  friend class Engine;
  friend class TransferClient;

  void Attach(TransferClient& client, std::optional<Purpose> purpose);
  void Detach(const TransferClient& client);
  TransferClient* ClientFor(Purpose purpose) const;
  // A client may have gone by the time that a task for it runs.
  bool Has(const TransferClient* client) const;

  const Park park_;
  EngineObserver& observer_;
  absl::flat_hash_map<std::optional<Purpose>, TransferClient*> clients_;
  std::vector<std::unique_ptr<Engine>> engines_;
  int pauses_ = 0;
  std::atomic<bool> muted_ = false;
};

// A Courier posts one object's tasks between engines, and drops those that would outlive it. Its
// owner is destroyed during a pause.
class Courier {
 public:
  explicit Courier(Engines& all) : all_(all) {}

  // A task returns a status. An error is returned where the task is for the caller's own engine,
  // and otherwise goes to the observer. Only the home engine's thread may call To.
  template <typename Task>
  absl::Status To(Engine& engine, Task task) const {
    if (engine.is_home()) return task();
    all_.Post(engine.index(), Guard(engine, std::move(task)));
    return absl::OkStatus();
  }
  template <typename Task>
  absl::Status ToHome(const Engine& from, Task task) const {
    if (from.is_home()) return task();
    all_.PostHome(from, Guard(all_.home(), std::move(task)));
    return absl::OkStatus();
  }

  // Tell and TellHome do the same with a task that returns nothing.
  void Tell(Engine& engine, auto task) const {
    To(engine, Infallible(std::move(task))).IgnoreError();
  }
  void TellHome(const Engine& from, auto task) const {
    ToHome(from, Infallible(std::move(task))).IgnoreError();
  }

 private:
  static auto Infallible(auto task) {
    return [task = std::move(task)]() mutable {
      task();
      return absl::OkStatus();
    };
  }
  TaskQueue::Task Guard(Engine& at, absl::AnyInvocable<absl::Status()> task) const;

  Engines& all_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace banyan::net
