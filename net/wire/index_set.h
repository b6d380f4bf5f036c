// An IndexSet is a set of ranks or tensor numbers, kept as sorted runs. A rack's ranks, or all of a
// job's, are one run: eight bytes on the wire and no allocation.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"

namespace banyan::net {

class IndexSet {
 public:
  struct Run {
    uint32_t begin;
    uint32_t end;  // `end` is one past the last index.
    bool operator==(const Run&) const = default;
  };

  IndexSet() = default;
  static IndexSet Of(uint32_t index) { return Range(index, index + 1); }
  static IndexSet Range(uint32_t begin, uint32_t end);

  bool empty() const { return runs_.empty(); }
  uint32_t size() const;
  uint32_t front() const { return runs_.front().begin; }
  uint32_t back() const { return runs_.back().end - 1; }
  std::span<const Run> runs() const { return runs_; }

  bool Contains(uint32_t index) const;
  bool Includes(const IndexSet& other) const;
  bool Intersects(const IndexSet& other) const;
  IndexSet Without(const IndexSet& other) const;
  void clear() { runs_.clear(); }
  void Add(const IndexSet& other);
  void Add(uint32_t index) { Add(Of(index)); }

  bool operator==(const IndexSet&) const = default;

  std::string_view Encoded() const;
  // Refuses runs that are empty, out of order or touching, so that a set has one encoding.
  static std::optional<IndexSet> Decode(std::string_view bytes);
  static IndexSet DecodeOrEmpty(std::string_view bytes) {
    return Decode(bytes).value_or(IndexSet());
  }

  // With the noun "rank", Describe gives "rank 3" or "ranks 0-2, 5". Long lists are cut short.
  std::string Describe(std::string_view noun) const;

 private:
  // Returns the first run that ends after `index`.
  const Run* RunAfter(uint32_t index) const;

  absl::InlinedVector<Run, 2> runs_;
};

}  // namespace banyan::net
