// A FetchServer is a shard's end of the transfers that bring detached workers their values.
#pragma once

#include <deque>
#include <utility>

#include "net/engine/engine.h"
#include "server/replica.h"

namespace banyan::server {

class FetchServer final : private net::TransferClient {
 public:
  // The engine and the replica must outlive the server.
  FetchServer(net::Engine& engine, Replica& replica)
      : net::TransferClient(engine, net::Purpose::kFetch), engine_(engine), replica_(replica) {}

  // Opens the stream, and sends these tensors' values down it.
  absl::Status Serve(const net::TreeKey& stream, std::string_view opening,
                     const net::IndexSet& tensors);
  // Copies values until the turn's budget is spent.
  absl::Status Advance();
  // No chunk may be applied while values have yet to be copied.
  bool busy() const { return !readouts_.empty(); }

 private:
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) override;
  absl::Status OnTreeFrame(const net::TreeKey& /*tree*/, net::Frame /*frame*/) override {
    return absl::OkStatus();
  }

  net::Engine& engine_;
  Replica& replica_;
  std::deque<std::pair<net::TreeKey, Readout>> readouts_;
};

}  // namespace banyan::server
