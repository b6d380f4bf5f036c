// A Backoff says how long something that seems to have failed is avoided. Nothing says when that is
// mended, so it is tried again after a term, which doubles with each relapse. It is a plain value.
#pragma once

#include <algorithm>

#include "absl/time/time.h"

namespace banyan::scheduler {

class Backoff {
 public:
  void Begin(absl::Duration first_term, absl::Time now) {
    term_ = forgotten(first_term, now) ? first_term : std::min(2 * term_, kMaxTerms * first_term);
    until_ = now + term_;
  }

  absl::Duration term() const { return term_; }
  absl::Time until() const { return until_; }
  bool expired(absl::Time now) const { return now >= until_; }
  // Returns whether so much time has passed that another failure would be no relapse.
  bool forgotten(absl::Duration first_term, absl::Time now) const {
    return now >= until_ + kMaxTerms * first_term;
  }

 private:
  static constexpr int kMaxTerms = 32;  // The longest term is so many first terms.

  absl::Duration term_;
  absl::Time until_ = absl::InfinitePast();
};

// Plans avoid a suspect while it is `aside`.
struct Suspect {
  bool aside = false;
  Backoff backoff;
};

}  // namespace banyan::scheduler
