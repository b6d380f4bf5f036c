// Moves a process's share of all transfers. It has the process's tree nodes, the streams that join
// them to other processes, and the buffers and the encoder that they use. Streams share
// connections, which outlive rounds and plans.
//
// It knows nothing of jobs, models or feeds: those are its TransferClients. A member owns one
// engine and calls it from one thread. It owns no socket or clock.
#pragma once

#include <cstdint>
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
#include "base/turn_budget.h"
#include "memory/buffer_pool.h"
#include "net/engine/connection_table.h"
#include "net/engine/junction.h"
#include "net/engine/transfer_client.h"
#include "net/engine/tree_node.h"
#include "net/transport/transport.h"
#include "net/wire/cluster_key.h"
#include "net/wire/tree_part.h"

namespace banyan::net {

// The owner of an engine, which passes the faults of its hops on to the scheduler.
class EngineObserver {
 public:
  // Whether the process is about to end. Its clients then get no more frames.
  virtual bool failing() const { return false; }
  // A client has found a frame to be wrong, or cannot go on.
  virtual void OnClientFailed(const absl::Status& cause) = 0;
  // One of this process's own hops has fallen silent, or could not be opened. The tree closes next.
  virtual void OnHopDead(const TreeKey& /*tree*/, std::string_view /*parent*/,
                         std::string_view /*child*/, std::string_view /*cause*/) {}
  // Datagrams do not work at this process. The tree closes next.
  virtual void OnMulticastUnusable(const TreeKey& /*tree*/, std::string_view /*cause*/) {}
  virtual void OnHopSlow(const TreePart& /*part*/, const TreePart::Child& /*child*/) {}

 protected:
  ~EngineObserver() = default;
};

class Engine final : public Transport::Observer {
 public:
  struct Counters {
    uint64_t sent_bytes = 0;
    uint64_t received_bytes = 0;
    uint64_t sent_tensor_bytes = 0;
    uint64_t received_tensor_bytes = 0;
    MulticastUsage multicasts;

    void CountSent(const Frame& frame);
    void CountReceived(const Frame& frame);
  };

  Engine(Transport& transport, memory::BufferPool& pool, ClusterKey key, EngineObserver& observer,
         MulticastMeans means = {});
  ~Engine();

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

  // These take effect in the next Poll, and pass the closure on to every neighbour.
  void Close(const TransferId& transfer, const Closure& closure);
  // It closes the job's transfers of every purpose.
  void CloseJob(JobId job, const Closure& closure);
  void CloseAll(const Closure& closure);
  // Ends the transfer's trees and their connections without a word, so that no peer, however stuck,
  // keeps a hold on this process's memory. Not for a relay, whose connections serve other jobs too.
  void Abandon(const TransferId& transfer);

  // These two are as TreeNode's, and 0 for a tree that has closed.
  uint64_t SentDown(const TreeKey& tree, uint32_t lane) const;
  size_t Backlog(const TreeKey& tree, uint32_t lane) const;

  // Does all work that is due, and returns when to call again if nothing else happens.
  absl::Time Poll(absl::Time now);

  // Whether work has come up since the last Poll.
  bool woken() const { return woken_; }

  // Its clients share these two with its nodes.
  memory::BufferPool& pool() { return pool_; }
  compress::Encoder& encoder() { return encoder_; }
  // Its clients spend it. A root gives its client no chunk while it is spent.
  TurnBudget& budget() { return budget_; }

  const Counters& counters() const { return counters_; }
  size_t streams() const { return streams_.size(); }
  const ConnectionTable& connections() const { return connections_; }

  memory::Payload Place(ConnectionId connection, const FrameHeader& header) override;
  void OnFrame(ConnectionId connection, Frame frame) override;
  void OnBroken(ConnectionId connection, const absl::Status& cause) override;

 private:
  friend class TransferClient;
  class Tree;
  using StreamKey = std::pair<ConnectionId, uint32_t>;
  struct StreamEnd {
    Tree* tree;
    Port port;
  };
  void Attach(TransferClient& client, std::optional<Purpose> purpose);
  void Detach(const TransferClient& client);
  // Finds the tree a client, or returns why it has none.
  std::optional<Closure> Admit(Tree& tree);
  absl::Status Open(std::string_view opening, const StreamKey* parent);
  void BreakHops(ConnectionId connection, const absl::Status& cause, bool dead);
  void Send(const StreamKey& stream, Frame frame);
  void SendClose(const StreamKey& stream, const Closure& closure);
  void Close(Tree& tree, Closure closure);
  bool IsDirect(const Tree& tree, const memory::Payload& memory, bool receiving);
  void Wake(Tree& tree);
  void Remove(Tree& tree);

  Transport& transport_;
  memory::BufferPool& pool_;
  compress::Encoder encoder_;
  TurnBudget budget_;
  const ClusterKey key_;
  EngineObserver& observer_;
  absl::flat_hash_map<std::optional<Purpose>, TransferClient*> clients_;
  const MulticastMeans means_;
  MemberId member_{};

  // The trees are ordered by age, so that a simulated run does not depend on a hash table's order.
  absl::btree_map<uint64_t, std::unique_ptr<Tree>> trees_;
  uint64_t trees_opened_ = 0;
  absl::flat_hash_map<TreeKey, Tree*> by_key_;
  absl::flat_hash_map<StreamKey, StreamEnd> streams_;
  ConnectionTable connections_{transport_};
  uint32_t streams_opened_ = 0;

  std::vector<Tree*> busy_;  // Trees with work to do, now or at their `wake_at`.
  bool woken_ = false;
  Counters counters_;
};

}  // namespace banyan::net
