// The rows that workers have pushed to one shard in one round. They wait until all have ended it,
// and are then merged in the order of the ranks, so their means never depend on timing.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "net/wire/frame.h"
#include "net/wire/roll.h"
#include "net/wire/rows.h"

namespace banyan {

class RowSums {
 public:
  // Both outlive it.
  RowSums(const Model& model, BufferPool& pool) : model_(model), pool_(pool) {}

  absl::Status Add(const Frame& frame);
  // Hands out each pushed table's mean over `ranks` as updates, at least one for each, in which no
  // key comes twice.
  absl::Status TakeMeans(const Roll& roll, const IndexSet& ranks,
                         absl::FunctionRef<absl::Status(Frame)> apply);
  bool empty() const { return parts_.empty(); }

 private:
  struct Part {
    uint32_t table;
    Rank rank;
    uint16_t number;
    Rows rows;
  };

  std::vector<Rows> Merge(std::span<const Part> parts, const Roll& roll, double total);

  const Model& model_;
  BufferPool& pool_;
  std::vector<Part> parts_;
  // Kept for their memory.
  absl::flat_hash_map<uint64_t, uint32_t> numbers_;
  std::vector<uint32_t> places_;
};

}  // namespace banyan
