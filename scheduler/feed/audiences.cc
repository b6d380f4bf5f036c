#include "scheduler/feed/audiences.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "model/region.h"

namespace banyan::scheduler {

absl::StatusOr<std::vector<Audience>> AudienceFinder::Find(std::vector<Lack> lacks) {
  const auto key_of = [](const Lack& lack) {
    return std::pair(lack.selection, lack.regions.digest());
  };
  std::ranges::sort(lacks, {}, key_of);
  lacks.erase(std::ranges::unique(lacks, {}, key_of).begin(), lacks.end());
  if (std::ranges::equal(lacks, asked_, {}, key_of)) return found_;

  std::vector<uint64_t> selections;
  std::vector<model::Want> wants;
  for (const Lack& lack : lacks) {
    if (selections.empty() || selections.back() != lack.selection)
      selections.push_back(lack.selection);
    model::Want& want = wants.emplace_back(selections.size() - 1);
    BANYAN_ASSIGN_OR_RETURN(want.regions, model::DecodeRegions(lack.regions.body()));
  }
  std::map<std::vector<uint32_t>, model::Regions> overlay = model::Overlay(wants);
  if (overlay.size() > kMaxAudiences) {
    overlay.clear();
    for (uint32_t party = 0; party < selections.size() && overlay.size() < kMaxAudiences; ++party)
      overlay.merge(
          model::Overlay(std::ranges::equal_range(wants, party, {}, &model::Want::party)));
  }
  found_.clear();
  for (const auto& [parties, regions] : overlay) {
    Audience& audience = found_.emplace_back();
    for (const uint32_t party : parties) audience.selections.push_back(selections[party]);
    audience.regions = net::Document(model::EncodeRegions(regions));
    for (const model::Region& region : regions) audience.bytes += model::Volume(region.box);
  }
  asked_.clear();
  std::ranges::transform(lacks, std::back_inserter(asked_), key_of);
  return found_;
}

}  // namespace banyan::scheduler
