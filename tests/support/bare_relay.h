// An engine's observer and client that accept every tree, and expect no frame.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <vector>

#include "net/engine/engines.h"

namespace banyan::testing {

struct StrictObserver final : net::EngineObserver {
  void OnClientFailed(const absl::Status& cause) override { FAIL(cause); }
};

class BareRelay final : net::TransferClient {
 public:
  explicit BareRelay(net::Engine& engine) : net::TransferClient(engine, std::nullopt) {}

  std::vector<net::Closure> closures;

 private:
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& /*part*/) override {
    return std::nullopt;
  }
  void OnTreeClosed(const net::TreeKey& /*tree*/, const net::Closure& closure) override {
    closures.push_back(closure);
  }
  absl::Status OnTreeFrame(const net::TreeKey& /*tree*/, net::Frame /*frame*/) override {
    return absl::InternalError("a relay takes no frames");
  }
};

}  // namespace banyan::testing
