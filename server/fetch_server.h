// A FetchServer is a shard's end of the transfers that bring detached workers their values.
#pragma once

#include <deque>
#include <vector>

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
  // A Readout is one worker's copy of the values, which is made over as many turns as it needs.
  struct Readout {
    net::TreeKey stream;
    net::Frame last;  // This kFetched update follows the values.
    std::vector<model::Chunk> pieces;
    size_t next = 0;
  };

  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) override;

  net::Engine& engine_;
  Replica& replica_;
  std::deque<Readout> readouts_;
};

}  // namespace banyan::server
