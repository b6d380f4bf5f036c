// Refusals remembers the clients that the scheduler has lately refused, to tell the members that
// wait for them. A refused client's own error is often in a log that nobody reads.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "proto/control.pb.h"

namespace banyan::scheduler {

// Returns the error for one more of something than the scheduler takes. `things` is a plural.
inline absl::Status LimitReached(size_t limit, std::string_view things) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the limit of ", limit, " ", things, " is reached"));
}

class Refusals {
 public:
  // `who` is empty for a client that has not got as far as to register.
  void Add(const proto::Registration& who, const absl::Status& cause, absl::Time now);
  void ForgetOld(absl::Time now);

  // Returns a clause for each of the latest refused clients that may have been meant for this job.
  std::vector<std::string> Describe(std::string_view job) const;

 private:
  struct Refusal {
    std::string job;
    std::string text;
    absl::Time at;
  };

  std::deque<Refusal> latest_;  // The newest comes first.
};

}  // namespace banyan::scheduler
