// A History records which units of a rank's parts have changed from each version to the next. With
// it, the newest version alone gives the changes for a subscriber that is several versions behind.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "feed/changes.h"
#include "feed/snapshot.h"

namespace banyan::feed {

// A Step has the changes from one version to the next. A band is compared when first asked for, so
// that it is still cached when it is sent. Both snapshots are freed once all bands are compared.
class Step {
 public:
  Step(SnapshotPtr before, SnapshotPtr after);

  uint64_t from() const { return from_; }
  uint64_t to() const { return to_; }
  bool finished() const { return after_ == nullptr; }
  uint64_t bytes() const { return bytes_; }

  // Returns null where the band is all new.
  const Units* ChangesOf(size_t part, uint64_t band);
  // Returns the same part's number in the earlier version, if that had it.
  std::optional<size_t> Earlier(size_t part) const;
  // Compares about so many more bytes.
  void Advance(uint64_t bytes);
  // The bands that have not been compared count as all new.
  void Abandon() {
    before_ = after_ = nullptr;
    scratch_ = std::vector<uint32_t>();
  }

 private:
  struct Band {
    bool compared = false;
    bool listed = false;
    Units units;
  };

  const uint64_t from_;
  const uint64_t to_;
  SnapshotPtr before_;
  SnapshotPtr after_;
  std::vector<uint32_t> earlier_;
  std::vector<uint64_t> first_band_;  // NumberBands makes this list.
  std::vector<Band> bands_;
  uint64_t uncompared_ = 0;
  uint64_t bytes_ = 0;
  size_t next_part_ = 0;
  uint64_t next_band_ = 0;
  std::vector<uint32_t> scratch_;
};

// A Trail has the steps between two versions, the newest first.
class Trail {
 public:
  explicit Trail(std::vector<std::shared_ptr<Step>> steps) : steps_(std::move(steps)) {}

  // Lists the units that may differ in a band of the newer version. Returns null where all may.
  const Units* ChangesOf(size_t part, uint64_t band);

 private:
  std::vector<std::shared_ptr<Step>> steps_;
  Units merged_;
  Units spare_;
};

class History {
 public:
  // An image that is not a Snapshot clears the history.
  void Add(const ImagePtr& image);
  std::optional<Trail> Between(uint64_t base, uint64_t stamp) const;
  bool finished() const;
  // Compares a few more bands of the oldest unfinished step.
  void Advance();

 private:
  SnapshotPtr newest_;
  std::deque<std::shared_ptr<Step>> steps_;  // The oldest comes first.
};

}  // namespace banyan::feed
