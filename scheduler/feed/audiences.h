// Divides what a delivery's subscribers lack by who wants it. Each audience gets trees of its own,
// so a byte goes only to the subscribers that want it, and leaves its source once.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "net/control/documents.h"

namespace banyan::scheduler {

inline constexpr size_t kMaxAudiences = 256;

// Subscribers with one selection count as lacking all that any of them does. That keeps them
// together after a fault, which leaves each with a little more or less.
struct Lack {
  uint64_t selection = 0;
  net::Document regions;
};

struct Audience {
  std::vector<uint64_t> selections;  // The digests are in rising order.
  net::Document regions;
  uint64_t bytes = 0;
};

// An AudienceFinder keeps its last answer, which mostly serves the next version too.
class AudienceFinder {
 public:
  // Beyond kMaxAudiences, each selection is one audience, and only the first of those are returned.
  absl::StatusOr<std::vector<Audience>> Find(std::vector<Lack> lacks);

 private:
  std::vector<std::pair<uint64_t, uint64_t>> asked_;
  std::vector<Audience> found_;
};

}  // namespace banyan::scheduler
