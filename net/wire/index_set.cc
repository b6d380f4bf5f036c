#include "net/wire/index_set.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "net/wire/bytes.h"

namespace banyan::net {

IndexSet IndexSet::Range(uint32_t begin, uint32_t end) {
  IndexSet set;
  if (begin < end) set.runs_.push_back({begin, end});
  return set;
}

uint32_t IndexSet::size() const {
  uint32_t total = 0;
  for (const Run& run : runs_) total += run.end - run.begin;
  return total;
}

const IndexSet::Run* IndexSet::RunAfter(uint32_t index) const {
  return std::ranges::upper_bound(runs_, index, {}, &Run::end);
}

bool IndexSet::Contains(uint32_t index) const {
  const Run* run = RunAfter(index);
  return run != runs_.end() && run->begin <= index;
}

bool IndexSet::Includes(const IndexSet& other) const {
  return std::ranges::all_of(other.runs_, [&](const Run& theirs) {
    const Run* run = RunAfter(theirs.begin);
    return run != runs_.end() && run->begin <= theirs.begin && theirs.end <= run->end;
  });
}

bool IndexSet::Intersects(const IndexSet& other) const {
  return std::ranges::any_of(other.runs_, [&](const Run& theirs) {
    const Run* run = RunAfter(theirs.begin);
    return run != runs_.end() && run->begin < theirs.end;
  });
}

IndexSet IndexSet::Without(const IndexSet& other) const {
  IndexSet rest;
  for (const Run& run : runs_) {
    uint32_t from = run.begin;
    for (const Run* cut = other.RunAfter(from); cut != other.runs_.end() && cut->begin < run.end;
         ++cut) {
      if (from < cut->begin) rest.runs_.push_back({from, cut->begin});
      from = cut->end;
    }
    if (from < run.end) rest.runs_.push_back({from, run.end});
  }
  return rest;
}

void IndexSet::Add(const IndexSet& other) {
  for (Run added : other.runs_) {
    // The runs that overlap or touch the new one fold into it.
    Run* first = std::ranges::lower_bound(runs_, added.begin, {}, &Run::end);
    Run* last = first;
    for (; last != runs_.end() && last->begin <= added.end; ++last) {
      added = {std::min(added.begin, last->begin), std::max(added.end, last->end)};
    }
    if (first == last) {
      runs_.insert(first, added);
    } else {
      *first = added;
      runs_.erase(first + 1, last);
    }
  }
}

std::string_view IndexSet::Encoded() const {
  return {reinterpret_cast<const char*>(runs_.data()), runs_.size() * sizeof(Run)};
}

std::optional<IndexSet> IndexSet::Decode(std::string_view bytes) {
  IndexSet set;
  for (Run run{}; TakeBytes(bytes, run);) {
    if (run.begin >= run.end || (!set.empty() && run.begin <= set.runs_.back().end)) {
      return std::nullopt;
    }
    set.runs_.push_back(run);
  }
  if (!bytes.empty()) return std::nullopt;
  return set;
}

std::string IndexSet::Describe(std::string_view noun) const {
  constexpr size_t kMaxRuns = 20;
  std::string text = absl::StrCat(noun, size() == 1 ? " " : "s ");
  for (size_t i = 0; i < std::min(runs_.size(), kMaxRuns); ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "", runs_[i].begin);
    if (runs_[i].end - runs_[i].begin > 1) absl::StrAppend(&text, "-", runs_[i].end - 1);
  }
  if (runs_.size() > kMaxRuns) absl::StrAppend(&text, ", ... (", size(), " in all)");
  return text;
}

}  // namespace banyan::net
