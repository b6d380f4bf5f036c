// RowSums holds the rows that workers have pushed to one shard in one round. They wait until all
// have ended it, and are then merged in the order of the ranks, so their means never depend on
// timing. There may be hundreds of millions, so the merge goes in small steps.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/turn_budget.h"
#include "net/wire/frame.h"
#include "net/wire/participants.h"
#include "net/wire/rows.h"
#include "server/state/key_index.h"

namespace banyan::server {

class RowSums {
 public:
  // The model and the pool must outlive the sums.
  RowSums(const model::Model& model, memory::BufferPool& pool) : model_(model), pool_(pool) {}

  absl::Status Add(const net::Frame& frame);
  // All rows must have come. The means are over `ranks`.
  void BeginMerge(const net::Participants& participants, const net::IndexSet& ranks);
  // Merges until the budget is spent. Hands out each pushed table's mean as updates, at least one
  // for each table, in which no key comes twice. empty() is true once all have been handed out.
  absl::Status Merge(TurnBudget& budget, absl::FunctionRef<absl::Status(net::Frame)> apply);
  bool empty() const { return parts_.empty(); }

 private:
  struct Part {
    uint32_t table;
    Rank rank;
    uint16_t number;
    net::Rows rows;
    float share = 1;
  };
  // Each table goes through these phases in turn.
  enum class Phase { kBeginning, kSumming, kClearing, kDone };

  // Does the next piece of work on the first table.
  void Step(TurnBudget& budget);
  void BeginTable();
  void Sum(const Part& part);
  // The last mean has room for more keys than have turned out to be distinct.
  void TrimLastMean();

  const model::Model& model_;
  memory::BufferPool& pool_;
  std::vector<Part> parts_;

  Phase phase_ = Phase::kBeginning;
  std::span<Part> table_;  // These parts belong to the first table.
  size_t next_ = 0;        // This part of `table_` is next, or of `numbers_` while clearing.
  size_t unsummed_ = 0;    // The table's parts have this many keys left to sum.
  KeyIndex numbers_;       // Keys are numbered as they first appear.
  uint32_t distinct_ = 0;
  std::vector<net::Rows> means_;
};

}  // namespace banyan::server
