// Makes one version's manifest from the shares that a publisher's ranks offer, and divides its
// bytes among them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "net/control/documents.h"
#include "proto/feed.pb.h"

namespace banyan::scheduler {

// A VersionLayout depends on the shares alone, so it serves every version that has the same.
class VersionLayout {
 public:
  // `shares` is indexed by rank. Refuses, by name, a tensor on whose type or shape ranks disagree,
  // and one whose parts overlap or leave a gap.
  static absl::StatusOr<VersionLayout> Of(std::span<const net::Document> shares);

  bool IsOf(std::span<const net::Document> shares) const;
  // Refuses, by name, a part that several ranks have with different checksums.
  absl::Status CheckAgreement(std::span<const proto::FeedRequest::Offer> offers) const;

  const net::Document& manifest() const { return manifest_; }
  const net::Document& duty(size_t rank) const { return duties_[rank]; }
  uint64_t bytes() const { return bytes_; }

 private:
  class Builder;
  // A Source is an entry of one rank's share.
  struct Source {
    uint32_t rank = 0;
    uint32_t entry = 0;
  };
  struct Twins {
    Source first;
    Source second;
    uint32_t entry = 0;  // Both sources are this entry of the manifest.
  };

  std::vector<uint64_t> shares_;  // Only the shares' digests are kept.
  net::Document manifest_;
  std::vector<net::Document> duties_;
  std::vector<Twins> twins_;
  uint64_t bytes_ = 0;
};

}  // namespace banyan::scheduler
