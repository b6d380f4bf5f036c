// What a server is to its job. The transitions below are the only ones:
//
//   Spare --Hold--> Holding --Serve--> Serving --StopServing--> Holding, and any --Release--> Spare
//
// A standby is Holding, and so is a shard from a halt or a load until the next charter.
#pragma once

#include <memory>
#include <utility>
#include <variant>

#include "server/custody.h"
#include "server/service.h"

namespace banyan {

class ServerRole {
 public:
  void Hold(std::unique_ptr<Custody> custody) { state_ = Holding{std::move(custody)}; }
  void Serve(std::unique_ptr<Service> service) {
    state_ = Serving{std::move(service), std::move(std::get<Holding>(state_).custody)};
  }
  void StopServing() {
    if (auto* const serving = std::get_if<Serving>(&state_)) Hold(std::move(serving->custody));
  }
  // Returns what it held, if anything.
  std::unique_ptr<Custody> HoldInstead(std::unique_ptr<Custody> custody) {
    StopServing();
    auto* const holding = std::get_if<Holding>(&state_);
    std::unique_ptr<Custody> old = holding != nullptr ? std::move(holding->custody) : nullptr;
    Hold(std::move(custody));
    return old;
  }
  void Release() { state_ = Spare(); }

  // It is null for a spare.
  Custody* custody() const {
    if (const auto* const serving = std::get_if<Serving>(&state_)) return serving->custody.get();
    const auto* const holding = std::get_if<Holding>(&state_);
    return holding != nullptr ? holding->custody.get() : nullptr;
  }
  // It is null unless the server is Serving.
  Service* service() const {
    const auto* const serving = std::get_if<Serving>(&state_);
    return serving != nullptr ? serving->service.get() : nullptr;
  }

 private:
  struct Spare {};
  struct Holding {
    std::unique_ptr<Custody> custody;
  };
  struct Serving {
    std::unique_ptr<Service> service;
    std::unique_ptr<Custody> custody;  // It goes first, since its GPU's work refers to the service.
  };

  std::variant<Spare, Holding, Serving> state_;
};

}  // namespace banyan
