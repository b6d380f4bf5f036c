// Warnings logs each warning once, however often its hop is dialed, and only so many in all.
#pragma once

#include <string>

#include "absl/container/flat_hash_set.h"
#include "base/text.h"

namespace banyan::net {

class Warnings {
 public:
  void Add(const std::string& text) {
    if (given_.size() == kMax || !given_.insert(text).second) return;
    Log("warning: " + text);
    if (given_.size() == kMax) Log("no more warnings follow; `banyan status` shows every hop");
  }

 private:
  static constexpr size_t kMax = 16;

  absl::flat_hash_set<std::string> given_;
};

}  // namespace banyan::net
