#include "model/region.h"

#include <algorithm>
#include <array>

namespace banyan::model {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

struct Cell {
  Box box;
  std::vector<uint32_t> parties;
};

void AddToCells(const Box& box, uint32_t party, std::vector<Cell>& cells) {
  BoxSet fresh(box);
  for (size_t index = cells.size(); index-- > 0 && !fresh.empty();) {
    const std::optional<Box> both = Intersection(cells[index].box, box);
    if (!both) continue;
    fresh.Remove(*both);
    BoxSet outside(std::exchange(cells[index].box, *both));
    outside.Remove(*both);
    for (const Box& rest : outside.boxes()) cells.push_back({rest, cells[index].parties});
    std::vector<uint32_t>& parties = cells[index].parties;
    if (!std::ranges::binary_search(parties, party))
      parties.insert(std::ranges::lower_bound(parties, party), party);
  }
  for (const Box& rest : fresh.boxes()) cells.push_back({rest, {party}});
}

}  // namespace

uint8_t* WriteRegion(uint32_t entry, const Box& box, uint8_t* out) {
  out = CodedOutputStream::WriteVarint32ToArray(entry, out);
  out = CodedOutputStream::WriteVarint64ToArray(box.size(), out);
  for (const Interval& interval : box) {
    out = CodedOutputStream::WriteVarint64ToArray(interval.first, out);
    out = CodedOutputStream::WriteVarint64ToArray(interval.size(), out);
  }
  return out;
}

bool ReadRegion(CodedInputStream& in, Region& region) {
  uint32_t dimensions = 0;
  if (!in.ReadVarint32(&region.entry) || !in.ReadVarint32(&dimensions) || dimensions == 0 ||
      dimensions > kMaxDimensions)
    return false;
  region.box.resize(dimensions);
  uint64_t room = kMaxModelBytes;
  for (Interval& interval : region.box) {
    uint64_t size = 0;
    if (!in.ReadVarint64(&interval.first) || !in.ReadVarint64(&size) || size == 0 || size > room ||
        interval.first > kMaxModelBytes)
      return false;
    interval.end = interval.first + size;
    room /= size;
  }
  return true;
}

void AppendRegion(uint32_t entry, const Box& box, std::string& out) {
  std::array<uint8_t, kMaxRegionBytes> bytes;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  out.append(reinterpret_cast<const char*>(bytes.data()),
             WriteRegion(entry, box, bytes.data()) - bytes.data());
}

std::string EncodeRegions(const Regions& regions) {
  std::string bytes;
  for (const auto& [entry, box] : regions) AppendRegion(entry, box, bytes);
  return bytes;
}

absl::StatusOr<Regions> DecodeRegions(std::string_view bytes) {
  CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                      static_cast<int>(bytes.size()));
  Regions regions;
  for (uint32_t last = 0; in.CurrentPosition() < std::ssize(bytes); last = regions.back().entry) {
    if (!ReadRegion(in, regions.emplace_back()) || regions.back().entry < last)
      return absl::DataLossError("a list of tensors' parts is malformed");
  }
  return regions;
}

std::map<std::vector<uint32_t>, Regions> Overlay(std::span<const Want> wants) {
  std::vector<std::pair<const Region*, uint32_t>> all;
  for (const Want& want : wants) {
    for (const Region& region : want.regions) all.emplace_back(&region, want.party);
  }
  std::ranges::stable_sort(all, {}, [](const auto& each) {
    return std::pair(each.first->entry, each.first->box.front().first);
  });
  std::map<std::vector<uint32_t>, Regions> overlay;
  // The loop sweeps the first dimension, and keeps only the cells that later regions may touch.
  std::vector<Cell> cells;
  for (size_t index = 0; index < all.size(); ++index) {
    const auto [region, party] = all[index];
    AddToCells(region->box, party, cells);
    const bool goes_on = index + 1 < all.size() && all[index + 1].first->entry == region->entry;
    const uint64_t next = goes_on ? all[index + 1].first->box.front().first : UINT64_MAX;
    std::erase_if(cells, [&](const Cell& cell) {
      const bool passed = cell.box.front().end <= next;
      if (passed) overlay[cell.parties].push_back({region->entry, cell.box});
      return passed;
    });
  }
  return overlay;
}

}  // namespace banyan::model
