// The rows that workers have pushed to one shard in one round. They wait until all have ended it,
// and are then merged in the order of the ranks, so their means never depend on timing. There may
// be hundreds of millions, so the merge goes in small steps.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "net/wire/frame.h"
#include "net/wire/roll.h"
#include "net/wire/rows.h"

namespace banyan {

class RowSums {
 public:
  // Both outlive it.
  RowSums(const Model& model, BufferPool& pool) : model_(model), pool_(pool) {}

  absl::Status Add(const Frame& frame);
  // Once all rows have come. The means are over `ranks`.
  void BeginMerge(const Roll& roll, const IndexSet& ranks);
  // Goes through about so many bytes. It hands out each pushed table's mean as updates, at least
  // one for each, in which no key comes twice. It is empty once it has handed out all.
  absl::Status Merge(uint64_t bytes, absl::FunctionRef<absl::Status(Frame)> apply);
  bool empty() const { return parts_.empty(); }

 private:
  struct Part {
    uint32_t table;
    Rank rank;
    uint16_t number;
    Rows rows;
    float share = 1;
  };
  // What is done for each table in turn. Keys are numbered as they first appear.
  enum class Phase { kBeginning, kClearing, kNumbering, kSumming, kDone };
  using Numbers = absl::flat_hash_map<uint64_t, uint32_t>;

  // Does the next piece of work on the first table, and returns its bytes.
  uint64_t Step();
  void BeginTable();
  void Number(const Part& part);
  void Sum(const Part& part);

  const Model& model_;
  BufferPool& pool_;
  std::vector<Part> parts_;

  Phase phase_ = Phase::kBeginning;
  std::span<Part> table_;  // The parts of the first table.
  size_t next_ = 0;        // Of those, or of `numbers_`.
  size_t pushed_ = 0;      // Keys.
  uint32_t distinct_ = 0;
  uint32_t begun_ = 0;  // Of the distinct keys, those that have a sum.
  size_t summed_ = 0;   // Of the pushed keys.
  std::vector<Rows> means_;
  // These two are kept for their memory. The keys are spread over maps that are quick to clear.
  std::vector<Numbers> numbers_;
  std::vector<uint32_t> places_;
};

}  // namespace banyan
