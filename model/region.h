// A Region is a box of one of a version's entries. Members name what they want and send by regions.
#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/box.h"
#include "model/model.h"

namespace banyan::model {

struct Region {
  uint32_t entry = 0;
  Box box;  // The box is never empty.
};
// Regions are kept in the order of their entries.
using Regions = std::vector<Region>;

// A region is written as varints: its entry, its number of dimensions, and then the first index and
// the size in each.
inline constexpr size_t kMaxRegionBytes = 6 + 14 * kMaxDimensions;
uint8_t* WriteRegion(uint32_t entry, const Box& box, uint8_t* out);
[[nodiscard]] bool ReadRegion(google::protobuf::io::CodedInputStream& in, Region& region);

void AppendRegion(uint32_t entry, const Box& box, std::string& out);
std::string EncodeRegions(const Regions& regions);
absl::StatusOr<Regions> DecodeRegions(std::string_view bytes);

struct Want {
  uint32_t party = 0;  // Several wants may belong to one party.
  Regions regions;
};

// Cuts all that is wanted into regions that do not overlap, each of which lies wholly inside or
// outside of every wanted one. They are listed by the parties that want them, in rising order.
std::map<std::vector<uint32_t>, Regions> Overlay(std::span<const Want> wants);

}  // namespace banyan::model
