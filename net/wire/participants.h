// Participants says who counts in a round's means, and how much. Every node weighs its children's
// copies by it, so a mean has the right divisor wherever it is taken.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "net/wire/index_set.h"

namespace banyan::net {

// With no entries, all workers count alike.
class Participants {
 public:
  // Ranks must be added in order. A weight may be 0.
  void Add(Rank rank, float weight);

  bool listed() const { return !entries_.empty(); }
  // Whether the rank's calls belong to the round.
  bool Has(Rank rank) const;
  // Returns those of `ranks` that count in the round's means.
  IndexSet Among(const IndexSet& ranks) const;
  double WeightOf(const IndexSet& ranks) const { return listed() ? Weigh(ranks) : ranks.size(); }

  void AppendTo(std::string& bytes) const;
  // Parses the participants from the front of `bytes`, and consumes them.
  static std::optional<Participants> Take(std::string_view& bytes);

 private:
  struct Entry {
    Rank rank;
    float weight;
  };

  double Weigh(const IndexSet& ranks) const;

  std::vector<Entry> entries_;
  std::vector<double> totals_;  // Each total runs up to its entry, and includes it.
};

// Returns the part of a mean that a copy makes up.
inline float ShareOf(double weight, double total) {
  return total > 0 ? static_cast<float>(weight) / static_cast<float>(total) : 0;
}

}  // namespace banyan::net
