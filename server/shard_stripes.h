// ShardStripes does one engine's part of a shard's rounds: it sums the chunks that come up its
// trees, steps them, and sends their results down. Everything else goes to its ShardSession, on the
// home engine. So do a chunk's update and result where the shard has a standby, and the update
// itself where the optimizer runs on a GPU.
#pragma once

#include <optional>
#include <vector>

#include "net/engine/engines.h"
#include "server/aggregator.h"
#include "server/replicated_shard.h"

namespace banyan::server {

class ShardSession;

class ShardStripes final : public net::StripeClient, private Aggregator::Outlet {
 public:
  // The session and the engine must outlive this object.
  ShardStripes(ShardSession& session, net::Engine& engine);

  // The engines are paused for these three.
  void SetTrees(std::vector<uint32_t> trees) { aggregator_.SetTrees(std::move(trees)); }
  void Halt() { halted_ = true; }
  bool idle() const { return aggregator_.idle(); }

  // The remaining methods are for this engine's thread.

  // The replica has begun the round of this kStart frame.
  void Start(const net::Frame& start, net::Participants participants);
  // Sends a result or a kFinish frame.
  void Send(uint32_t tree, net::Frame frame);
  // While values are being read for a detached worker, no chunk may be applied. The home engine
  // needs no word of that.
  void SetFetching(bool fetching) { fetching_ = fetching; }

  absl::Status OnTreeFrame(const net::TreeKey& key, net::Frame frame) override;
  bool DefersChunks() const override { return starting_ || fetching(); }
  absl::StatusOr<absl::Time> Advance(absl::Time now) override;

 private:
  absl::Status Apply(net::Frame update) override;
  absl::Status AfterUpdates(GpuOptimizer::Then then) override;
  absl::Status Finish(uint32_t tree, net::Frame finish) override;

  bool fetching() const { return engine().is_home() ? replicated_.serving_fetches() : fetching_; }
  net::Frame LendHome(net::Frame frame) const;

  ShardSession& session_;
  ReplicatedShard& replicated_;
  const net::Courier& courier_;
  std::optional<net::Frame> result_;  // The update that is being applied has made this result.
  const Workspace work_;
  Aggregator aggregator_;
  bool starting_ = false;  // A round's terms have come, and the home engine has yet to begin it.
  bool fetching_ = false;
  bool halted_ = false;
};

}  // namespace banyan::server
