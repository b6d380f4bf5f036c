// An engine's observer and client that accept every tree, and expect no frame.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <vector>

#include "net/engine/engine.h"

namespace banyan::testing {

struct StrictObserver final : EngineObserver {
  void OnClientFailed(const absl::Status& cause) override { FAIL(cause); }
};

class BareRelay final : TransferClient {
 public:
  explicit BareRelay(Engine& engine) : TransferClient(engine, std::nullopt) {}

  std::vector<Closure> closures;

 private:
  std::optional<Closure> OnTreeOpened(const TreePart& /*part*/) override { return std::nullopt; }
  void OnTreeClosed(const TreeKey& /*tree*/, const Closure& closure) override {
    closures.push_back(closure);
  }
  absl::Status OnTreeFrame(const TreeKey& /*tree*/, Frame /*frame*/) override {
    return absl::InternalError("a relay takes no frames");
  }
};

}  // namespace banyan::testing
