#include "feed/snapshot.h"

#include "base/status.h"
#include "net/wire/frame.h"

namespace banyan::feed {

absl::StatusOr<std::shared_ptr<const Duty>> Duty::Read(const model::Manifest& share,
                                                       const net::Document& duty) {
  const auto foreign = [] { return net::ProtocolError("the scheduler committed another offer"); };
  proto::Duty given;
  if (!given.ParseFromString(duty.body())) return foreign();
  BANYAN_ASSIGN_OR_RETURN(model::Regions regions, model::DecodeRegions(given.regions()));
  if (std::ssize(regions) != given.entries_of_share_size()) return foreign();
  auto read = std::make_shared<Duty>();
  for (model::Region& region : regions) {
    const uint32_t own = given.entries_of_share(static_cast<int>(read->parts.size()));
    if (own >= share.entries.size()) return foreign();
    const model::Box offered = share.entries[own].PartOrGrid();
    if (!model::Contains(offered, region.box)) return foreign();
    read->sources.push_back({own, model::ExtentIn(offered, region.box)});
    if (read->sources.back().bytes.size() != model::Volume(region.box)) return foreign();
    read->parts.push_back({region.entry, std::move(region.box), share.entries[own].Identity()});
  }
  return read;
}

}  // namespace banyan::feed
