// An Arrangement says where a subscriber puts what it takes of a version: the files of its folder,
// and each part's place in them. It serves all versions with one manifest.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "feed/image.h"
#include "model/manifest.h"

namespace banyan::feed {

// Each entry of a manifest has the box that is wanted of it, or nothing. Only tensors count.
using Selection = std::vector<std::optional<model::Box>>;

struct Arrangement {
  struct File {
    std::string name;
    uint64_t bytes = 0;
    std::string start;  // The subscriber makes these first bytes itself.
  };
  struct Place {
    uint32_t file = 0;
    uint64_t offset = 0;
  };

  // `selection` is what EncodeSelection gives. Without one, the subscriber takes everything, and
  // published files stay as they are.
  static absl::StatusOr<std::shared_ptr<const Arrangement>> Of(
      net::Document manifest, std::optional<net::Document> selection);
  static net::Document EncodeSelection(const Selection& selection);

  uint64_t selection_digest() const { return selection ? selection->digest() : 0; }
  uint64_t bytes() const;

  net::Document manifest;
  std::optional<net::Document> selection;
  // The subscriber selects no byte of any tensor, and so takes no other file either.
  bool only_looks = false;
  std::vector<File> files;
  // A tensor that is tied to another has a part of its own, of the other's entry.
  Parts parts;
  std::vector<Place> places;      // Each part has one place.
  std::vector<uint32_t> tensors;  // The tensors' parts are listed in the publisher's order.
  // The listing is JSON for the host's readers, with a list for each of those tensors: its name,
  // type, shape, file, offset and bytes.
  std::string listing;
  net::Document wanted;  // This document lists the regions of all parts.
};

using ArrangementPtr = std::shared_ptr<const Arrangement>;

// Lists the regions once, however they overlap.
net::Document ListOnce(model::Regions regions);

}  // namespace banyan::feed
