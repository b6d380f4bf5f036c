#include "net/wire/participants.h"

#include <algorithm>
#include <cmath>

#include "net/wire/bytes.h"
#include "net/wire/frame.h"

namespace banyan::net {

void Participants::Add(Rank rank, float weight) {
  totals_.push_back((listed() ? totals_.back() : 0) + weight);
  entries_.push_back({rank, weight});
}

bool Participants::Has(Rank rank) const {
  return !listed() || std::ranges::binary_search(entries_, rank, {}, &Entry::rank);
}

IndexSet Participants::Among(const IndexSet& ranks) const {
  if (!listed()) return ranks;
  IndexSet counted;
  for (const Entry& entry : entries_) {
    if (entry.weight > 0 && ranks.Contains(entry.rank)) counted.Add(entry.rank);
  }
  return counted;
}

double Participants::Weigh(const IndexSet& ranks) const {
  const auto below = [this](Rank rank) {
    const auto count =
        std::ranges::lower_bound(entries_, rank, {}, &Entry::rank) - entries_.begin();
    return count == 0 ? 0 : totals_[count - 1];
  };
  double weight = 0;
  for (const IndexSet::Run& run : ranks.runs()) weight += below(run.end) - below(run.begin);
  return weight;
}

void Participants::AppendTo(std::string& bytes) const {
  AppendBytes(bytes, static_cast<uint32_t>(entries_.size()));
  for (const Entry& entry : entries_) AppendBytes(bytes, entry);
}

std::optional<Participants> Participants::Take(std::string_view& bytes) {
  Participants participants;
  uint32_t count = 0;
  if (!TakeBytes(bytes, count)) return std::nullopt;
  for (Entry entry{}; count > 0; --count) {
    if (!TakeBytes(bytes, entry) || entry.rank >= kMaxWorkers || !std::isfinite(entry.weight) ||
        entry.weight < 0 ||
        (participants.listed() && entry.rank <= participants.entries_.back().rank)) {
      return std::nullopt;
    }
    participants.Add(entry.rank, entry.weight);
  }
  return participants;
}

}  // namespace banyan::net
