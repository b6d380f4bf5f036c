// A process's tree nodes, and the streams that join them to other processes. Streams share
// connections, which outlive rounds and plans. A member owns one switchboard and calls it from one
// thread. It owns no socket or clock.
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
#include "net/transport/transport.h"
#include "net/tree/connection_table.h"
#include "net/tree/junction.h"
#include "net/tree/tree_node.h"
#include "net/wire/buffer_pool.h"
#include "net/wire/cluster_key.h"
#include "net/wire/tree_part.h"

namespace banyan {

// The shard, worker or relay that a process's tree nodes live in. Its methods may call Submit,
// CloseJob and CloseAll.
class TreeHome {
 public:
  // A tree has reached this process. An error refuses it.
  virtual absl::Status OnTreeOpened(const TreePart& part) = 0;
  // OK where a newer plan replaced the tree or its job ended; otherwise names the hop at fault.
  virtual void OnTreeClosed(const TreeKey& tree, const absl::Status& cause) = 0;
  virtual void OnTreeFrame(const TreeKey& tree, Frame frame) = 0;
  // Whether the chunks that come up to a root must wait for a later turn.
  virtual bool DefersChunks() const { return false; }
  // One of this process's own hops has fallen silent, or could not be opened. The tree closes next.
  virtual void OnHopDead(const TreeKey& /*tree*/, std::string_view /*parent*/,
                         std::string_view /*child*/, const absl::Status& /*cause*/) {}
  // Datagrams do not work at this process. The tree closes next.
  virtual void OnCastUnusable(const TreeKey& /*tree*/, const absl::Status& /*cause*/) {}
  virtual void OnHopSlow(const TreePart& /*part*/, const TreePart::Child& /*child*/) {}
  // The final place of a kDown frame's payload, where that is known before it is read. It may be
  // on a GPU only where `direct` says so.
  using Direct = absl::FunctionRef<bool(const Payload&)>;
  virtual Payload PlaceChunk(const FrameHeader& /*header*/, Direct /*direct*/) { return {}; }

 protected:
  ~TreeHome() = default;
};

class Switchboard final : public Transport::Observer {
 public:
  struct Counters {
    uint64_t sent_bytes = 0;
    uint64_t received_bytes = 0;
    uint64_t sent_tensor_bytes = 0;
    uint64_t received_tensor_bytes = 0;
    CastUsage casts;

    void CountSent(const Frame& frame);
    void CountReceived(const Frame& frame);
  };

  Switchboard(Transport& transport, BufferPool& pool, ClusterKey key, TreeHome& home,
              CastMeans means = {});
  ~Switchboard();

  // Only parts of plans that are addressed to this member are accepted.
  void set_member(MemberId member) { member_ = member; }
  // A hop that is silent for this long is broken.
  void set_hop_timeout(absl::Duration timeout) { connections_.set_longest_silence(timeout); }

  // Opens one of this shard's trees.
  absl::Status OpenRoot(std::string_view opening);

  // Sends a frame from the home into a tree. One that has closed ignores it.
  void Submit(const TreeKey& tree, Frame frame);

  // Whether a frame that is submitted may have this GPU memory for its payload.
  bool SendsDirectly(const TreeKey& tree, const Payload& memory);

  // These take effect in the next Poll, and pass the cause on to every neighbour.
  void CloseJob(JobId job, const absl::Status& cause);
  void CloseAll(const absl::Status& cause);
  // Ends the job's trees and their connections without a word, so that no peer, however stuck,
  // keeps a hold on this process's memory. Not for a relay, whose connections serve other jobs too.
  void Abandon(JobId job);

  // These two are as TreeNode's, and 0 for a tree that has closed.
  uint64_t SentDown(const TreeKey& tree, uint32_t lane) const;
  size_t Backlog(const TreeKey& tree, uint32_t lane) const;

  // Does all work that is due, and returns when to call again if nothing else happens.
  absl::Time Poll(absl::Time now);

  // Whether work has come up since the last Poll.
  bool woken() const { return woken_; }

  // The home may use it too.
  Encoder& encoder() { return encoder_; }
  // The home spends it. A root gives its home no chunk while it is spent.
  TurnBudget& budget() { return budget_; }

  const Counters& counters() const { return counters_; }
  size_t streams() const { return streams_.size(); }
  const ConnectionTable& connections() const { return connections_; }

  Payload Place(ConnectionId connection, const FrameHeader& header) override;
  void OnFrame(ConnectionId connection, Frame frame) override;
  void OnBroken(ConnectionId connection, const absl::Status& cause) override;

 private:
  class Tree;
  using StreamKey = std::pair<ConnectionId, uint32_t>;
  struct StreamEnd {
    Tree* tree;
    Port port;
  };
  absl::Status Open(std::string_view opening, const StreamKey* parent);
  void BreakHops(ConnectionId connection, const absl::Status& cause, bool dead);
  void Send(const StreamKey& stream, Frame frame);
  void SendClose(const StreamKey& stream, const absl::Status& cause);
  void Close(Tree& tree, absl::Status cause);
  bool IsDirect(const Tree& tree, const Payload& memory, bool receiving);
  void Wake(Tree& tree);
  void Remove(Tree& tree);

  Transport& transport_;
  BufferPool& pool_;
  Encoder encoder_;
  TurnBudget budget_;
  const ClusterKey key_;
  TreeHome& home_;
  const CastMeans means_;
  MemberId member_{};

  // Ordered by age, so that a simulated run does not depend on a hash table's order.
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

}  // namespace banyan
