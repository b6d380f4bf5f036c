// An Engine moves one thread's share of a process's transfers. It has tree nodes, the streams that
// join them to other processes, and the buffers and the encoder that they use. Streams share
// connections, which outlive rounds and plans.
//
// Models, feeds and collectives are its clients' business. Beyond chunks, its nodes only merge a
// round's control frames. An Engines owns it, and says which thread may call it. It owns no socket,
// and is told the time.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/awake_clock.h"
#include "base/turn_budget.h"
#include "memory/buffer_pool.h"
#include "net/engine/connection_table.h"
#include "net/engine/junction.h"
#include "net/engine/task_queue.h"
#include "net/engine/transfer_client.h"
#include "net/engine/tree_node.h"
#include "net/transport/transport.h"
#include "net/wire/cluster_key.h"
#include "net/wire/tree_part.h"

namespace banyan::net {

class Engines;
class EngineObserver;

// An EngineContext has what one engine uses, all of which outlives the engine.
struct EngineContext {
  Transport& transport;
  memory::BufferPool& pool;
  MulticastContext multicasts;
  TurnBudget budget;
  std::function<void()> wake;  // `wake` gives the engine a turn. Any thread may call it.
};

class Engine final : public Transport::Observer {
 public:
  struct Counters {
    uint64_t sent_bytes = 0;
    uint64_t received_bytes = 0;
    uint64_t sent_tensor_bytes = 0;
    uint64_t received_tensor_bytes = 0;
    MulticastUsage multicasts;

    uint64_t tensor_bytes() const { return sent_tensor_bytes + received_tensor_bytes; }
    void CountSent(const Frame& frame);
    void CountReceived(const Frame& frame);
  };

  Engine(Engines& all, size_t index, EngineContext context, ClusterKey key);
  ~Engine();

  Engines& all() const { return all_; }
  size_t index() const { return index_; }
  bool is_home() const { return index_ == 0; }

  // Only parts of plans that are addressed to this member are accepted.
  void set_member(MemberId member) { member_ = member; }
  // A hop that is silent for this long is broken.
  void set_hop_timeout(absl::Duration timeout) { connections_.set_longest_silence(timeout); }

  // Opens a tree whose root is this process.
  absl::Status OpenRoot(std::string_view opening);

  // Sends a frame from a client into a tree. One that has closed ignores it.
  void Submit(const TreeKey& tree, Frame frame);

  // Whether a frame that is submitted may have this GPU memory for its payload.
  bool SendsDirectly(const TreeKey& tree, const memory::Payload& memory);

  // The next three methods take effect in the next Poll, and pass the closure to every neighbour.
  void Close(const TransferId& transfer, const Closure& closure);
  // Closes the job's transfers of every purpose.
  void CloseJob(JobId job, const Closure& closure);
  void CloseAll(const Closure& closure);
  // Ends the transfer's trees and aborts their connections, so that no peer, however stuck,
  // keeps a hold on this process's memory. A relay must not, as jobs share its connections.
  void Abandon(const TransferId& transfer);
  // Does what Abandon does, for all of the job's groups.
  void AbandonAll(JobId job, Purpose purpose);

  // These two methods return what TreeNode's do, or 0 for a tree that has closed.
  uint64_t SentDown(const TreeKey& tree, uint32_t lane) const;
  size_t Backlog(const TreeKey& tree, uint32_t lane) const;

  // Returns a view of one of this engine's payloads that may be moved to another engine's thread,
  // and used there like any other. The payload is let go of here, once the view has gone.
  memory::Payload Lend(memory::Payload payload) const;
  // Lends a frame's payload, unless the frame stays with this engine.
  Frame LendTo(const Engine& borrower, Frame frame) const;

  // Does all work that is due, and returns when to call again if nothing else happens.
  absl::Time Poll(absl::Time now);

  // Whether work has come up since the last Poll.
  bool woken() const { return woken_; }

  // The engine's clients share the pool and the encoder with its nodes.
  memory::BufferPool& pool() { return pool_; }
  compress::Encoder& encoder() { return encoder_; }
  // Clients charge their work to this budget. A root gives its client no chunk while it is spent.
  TurnBudget& budget() { return context_.budget; }

  AwakeClock& clock() { return clock_; }
  const Transport& transport() const { return transport_; }
  const Counters& counters() const { return counters_; }
  size_t streams() const { return streams_.size(); }
  const ConnectionTable& connections() const { return connections_; }

  memory::Payload Place(ConnectionId connection, const FrameHeader& header) override;
  void OnFrame(ConnectionId connection, Frame frame) override;
  void OnBroken(ConnectionId connection, const absl::Status& cause) override;

 private:
  friend class Engines;
  friend class StripeClient;
  class Tree;
  using StreamKey = std::pair<ConnectionId, uint32_t>;
  struct StreamEnd {
    Tree* tree;
    Port port;
  };
  // Runs all waiting tasks, and returns whether there were any.
  bool RunTasks();
  void Forget(const TransferClient& client);
  // Offers a new tree to its client, and then opens the streams to its children. It runs on the
  // home engine's thread.
  void Admit(uint64_t age, const std::vector<std::string>& child_openings);
  void AddStream(Tree& tree, const StreamKey& stream);
  void Receive(Tree& tree, Port port, Frame frame);
  absl::Time PumpTrees(absl::Time now);
  // Calls the engines' observer, on the home engine's thread.
  void Report(absl::AnyInvocable<void(EngineObserver&)> report) const;
  absl::Status Open(std::string_view opening, const StreamKey* parent);
  void BreakHops(ConnectionId connection, const absl::Status& cause, bool dead);
  void Send(const StreamKey& stream, Frame frame);
  void SendClose(const StreamKey& stream, const Closure& closure);
  void Close(Tree& tree, Closure closure);
  bool IsDirect(const Tree& tree, const memory::Payload& memory);
  void AbandonIf(absl::FunctionRef<bool(const TransferId&)> chosen);
  void Wake(Tree& tree);
  void Remove(Tree& tree);

  Engines& all_;
  const size_t index_;
  EngineContext context_;
  Transport& transport_ = context_.transport;
  memory::BufferPool& pool_ = context_.pool;
  // Borrowed payloads share the queue, since one may outlive the engine.
  const std::shared_ptr<TaskQueue> tasks_ = std::make_shared<TaskQueue>(context_.wake);
  compress::Encoder encoder_;
  AwakeClock clock_;
  const ClusterKey key_;
  StripeClient* stripe_client_ = nullptr;
  MemberId member_{};

  // The trees are ordered by age, so that a simulated run does not depend on a hash table's order.
  absl::btree_map<uint64_t, std::unique_ptr<Tree>> trees_;
  uint64_t trees_opened_ = 0;
  absl::flat_hash_map<TreeKey, Tree*> by_key_;
  absl::flat_hash_map<StreamKey, StreamEnd> streams_;
  ConnectionTable connections_{transport_};
  uint32_t streams_opened_ = 0;

  std::vector<Tree*> busy_;  // These trees have work to do, now or at their `wake_at`.
  bool woken_ = false;
  bool defers_ = false;  // A root waits for a task that lets its client go on.
  Counters counters_;
  std::atomic<uint64_t> moved_tensor_bytes_ = 0;
};

}  // namespace banyan::net
