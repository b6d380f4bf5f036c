// A LeadMessenger sends a worker's frames to the lead shard, in order, on the home engine. A kDone
// frame may wait a moment for the next round's first frame, which spares the lead a wake-up.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "net/engine/engine.h"
#include "net/wire/round_report.h"
#include "net/wire/round_terms.h"
#include "worker/protocol/worker_trees.h"

namespace banyan::worker {

class LeadMessenger {
 public:
  // The engine and the trees must outlive the messenger.
  LeadMessenger(net::Engine& engine, const WorkerTrees& trees) : engine_(engine), trees_(trees) {}

  void Begin(uint64_t round, const net::RoundTerms& terms) {
    SendDone();
    Send(net::FrameType::kBegin, round, terms.Encode());
  }
  // The lead hears that the round is done with the next Begin, or at `due`.
  void Done(uint64_t round, const net::RoundReport& report, absl::Time due) {
    held_ = {round + 1, report, due, trees_.epoch()};
  }
  // Returns when to call again.
  absl::Time Advance(absl::Time now) {
    if (held_ && held_->due <= now) SendDone();
    return held_ ? held_->due : absl::InfiniteFuture();
  }

 private:
  struct Held {
    uint64_t next_round = 0;
    net::RoundReport report;
    absl::Time due;
    uint64_t epoch = 0;
  };

  // Later trees must not get the kDone, since a repair may take the round through them again.
  void SendDone() {
    const std::optional<Held> held = std::exchange(held_, std::nullopt);
    if (held && trees_.complete() && held->epoch == trees_.epoch())
      Send(net::FrameType::kDone, held->next_round, held->report.Encoded());
  }
  void Send(net::FrameType type, uint64_t round, std::string_view payload) {
    engine_.Submit(trees_.Key(0, 0),
                   {{.type = type, .round = round}, {}, engine_.pool().Copy(payload)});
  }

  net::Engine& engine_;
  const WorkerTrees& trees_;
  std::optional<Held> held_;
};

}  // namespace banyan::worker
