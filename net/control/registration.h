// What a worker may register with. The worker checks before it connects, and the scheduler again.
#pragma once

#include "absl/status/status.h"
#include "compress/options.h"
#include "net/wire/index_set.h"
#include "proto/control.pb.h"

namespace banyan {

absl::Status ValidateWorker(const proto::Registration& registration);

// These are for options that have passed.
uint32_t WorkersToStart(const proto::JobOptions& options);
// To go on with.
uint32_t LeastWorkers(const proto::JobOptions& options);
Compression CompressionOf(const proto::JobOptions& options);
// Whether tree nodes may merge workers' chunks.
bool Combines(const proto::JobOptions& options);
// Whether a round may close without some of the workers.
bool CallsRoll(const proto::JobOptions& options);

IndexSet RanksOf(const proto::Charter& charter);

// As --transport has it.
std::string_view NameOf(proto::TransportChoice transport);
absl::StatusOr<proto::TransportChoice> ParseTransport(std::string_view name);

// No checkpoint can say which rows have had a further step.
inline bool CanSaveMidRound(const proto::JobOptions& options, bool has_tables) {
  return !options.deterministic() && !has_tables;
}

}  // namespace banyan
