// A ServerRole says what a server is to its job. The transitions below are the only ones:
//
//   Spare --Hold--> Holding --Serve--> Serving --StopServing--> Holding, and any --Release--> Spare
//
// A standby is Holding, and so is a shard from a halt or a load until the next membership.
#pragma once

#include <memory>
#include <utility>
#include <variant>

#include "server/replicated_shard.h"
#include "server/shard_session.h"

namespace banyan::server {

class ServerRole {
 public:
  void Hold(std::unique_ptr<ReplicatedShard> replicated) {
    state_ = Holding{std::move(replicated)};
  }
  void Serve(std::unique_ptr<ShardSession> session) {
    state_ = Serving{std::move(session), std::move(std::get<Holding>(state_).replicated)};
  }
  void StopServing() {
    if (auto* const serving = std::get_if<Serving>(&state_)) Hold(std::move(serving->replicated));
  }
  // Returns what the server held, if anything.
  std::unique_ptr<ReplicatedShard> HoldInstead(std::unique_ptr<ReplicatedShard> replicated) {
    StopServing();
    auto* const holding = std::get_if<Holding>(&state_);
    std::unique_ptr<ReplicatedShard> old =
        holding != nullptr ? std::move(holding->replicated) : nullptr;
    Hold(std::move(replicated));
    return old;
  }
  void Release() { state_ = Spare(); }

  // Returns null for a spare.
  ReplicatedShard* replicated() const {
    if (const auto* const serving = std::get_if<Serving>(&state_)) return serving->replicated.get();
    const auto* const holding = std::get_if<Holding>(&state_);
    return holding != nullptr ? holding->replicated.get() : nullptr;
  }
  // Returns null unless the server is Serving.
  ShardSession* session() const {
    const auto* const serving = std::get_if<Serving>(&state_);
    return serving != nullptr ? serving->session.get() : nullptr;
  }

 private:
  struct Spare {};
  struct Holding {
    std::unique_ptr<ReplicatedShard> replicated;
  };
  struct Serving {
    std::unique_ptr<ShardSession> session;
    // The shard is destroyed first, since its GPU's work refers to the session.
    std::unique_ptr<ReplicatedShard> replicated;
  };

  std::variant<Spare, Holding, Serving> state_;
};

}  // namespace banyan::server
