// A shard's end of the transfers that bring detached workers their values.
#pragma once

#include <deque>
#include <utility>

#include "net/engine/engine.h"
#include "server/replica.h"

namespace banyan {

class FetchServer final : private TransferClient {
 public:
  // The engine and the replica outlive it.
  FetchServer(Engine& engine, Replica& replica)
      : TransferClient(engine, Purpose::kFetch), engine_(engine), replica_(replica) {}

  // Opens the stream, and sends these tensors' values down it.
  absl::Status Serve(const TreeKey& stream, std::string_view opening, const IndexSet& tensors);
  // Copies values until the turn's budget is spent.
  absl::Status Advance();
  // No chunk may be applied while values have yet to be copied.
  bool busy() const { return !readouts_.empty(); }

 private:
  std::optional<Closure> OnTreeOpened(const TreePart& part) override;
  void OnTreeClosed(const TreeKey& tree, const Closure& closure) override;
  absl::Status OnTreeFrame(const TreeKey& /*tree*/, Frame /*frame*/) override {
    return absl::OkStatus();
  }

  Engine& engine_;
  Replica& replica_;
  std::deque<std::pair<TreeKey, Readout>> readouts_;
};

}  // namespace banyan
