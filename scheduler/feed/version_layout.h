// Makes one safetensors file's layout from the slices that a publisher's ranks offer.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/feed.pb.h"

namespace banyan::scheduler {

struct VersionLayout {
  std::string header;
  uint64_t bytes = 0;
  // Each rank has its offsets, as in FeedOrder::Committed.
  std::vector<std::vector<uint64_t>> offsets;
};

// `offers` is by rank. Where several have the same slice, the lowest rank sends it. Refuses, by
// name, a tensor on which ranks disagree, and one whose slices overlap or leave a gap.
absl::StatusOr<VersionLayout> LayOutVersion(std::span<const proto::FeedRequest::Offer> offers);

}  // namespace banyan::scheduler
