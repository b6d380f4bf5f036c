#include "net/rdma/registry.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ranges>
#include <vector>

#include "base/status.h"
#include "model/chunk_schedule.h"
#include "net/io/event_loop.h"
#include "net/rdma/locked_memory.h"
#include "net/wire/frame.h"

namespace banyan::net {
namespace {

// A tensor is registered piece by piece as its chunks come up, so that no call to the kernel stalls
// the member, and the first chunk leaves early.
constexpr size_t kPieceBytes = 32 * kMiB;
// Copying less than this is cheaper than looking after a registration.
constexpr size_t kMinRegisteredTensor = 32 * kKiB;
constexpr size_t kMaxCached = 16'384;
constexpr absl::Duration kMaxUnused = absl::Minutes(1);

// Pieces overlap, so that every chunk lies within one.
AddressRange PieceFor(const AddressRange& whole, const AddressRange& part) {
  const uintptr_t begin = part.begin - (part.begin - whole.begin) % kPieceBytes;
  return {begin,
          std::max(part.end, std::min(whole.end, begin + kPieceBytes + model::kMaxChunkBytes))};
}

// Bytes may land in any order, since only a completion tells of them. That speeds up many buses.
Owned<ibv_mr> RegisterByAddress(ibv_pd& domain, AddressRange range, int access) {
  return Owned<ibv_mr>(verbs().reg_mr_iova2(&domain, range.data(), range.size(), range.begin,
                                            access | IBV_ACCESS_RELAXED_ORDERING));
}

uint64_t FirstPageOf(const memory::GpuMemory* gpu, const AddressRange& range) {
  return gpu != nullptr ? gpu->IdentifyPages(range.data(), 1).value_or(0) : 0;
}

absl::Status CannotRegister(const AddressRange& range) {
  return VerbsError(absl::StrCat("register ", FormatSize(range.size()), " with the RDMA card"),
                    range.WholePages().size());
}

}  // namespace

struct Registry::Region {
  Key key;
  Domain domain;
  Owned<ibv_mr> registration;  // This is null where the memory is staged.
};

class Registry::Regions final : public memory::Storage::Attachment {
 public:
  std::vector<std::shared_ptr<Region>> all;
};

GpuRegion RegisterGpuMemory(ibv_pd& domain, const memory::GpuMemory& gpu, AddressRange range,
                            int access) {
  const AddressRange pages = range.WholePages();
  if (const absl::StatusOr<int> file = gpu.ExportDmaBuf(pages.data(), pages.size()); file.ok()) {
    Owned<ibv_mr> region(verbs().reg_dmabuf_mr(&domain, range.begin - pages.begin, range.size(),
                                               range.begin, *file,
                                               access | IBV_ACCESS_RELAXED_ORDERING));
    close(*file);
    if (region != nullptr) return {std::move(region), true};
  }
  return {RegisterByAddress(domain, range, access)};
}

absl::Status CopyPayload(const memory::Payload& from, const memory::Payload& to) {
  for (const memory::GpuMemory* gpu : {from.extent().gpu, to.extent().gpu}) {
    if (gpu != nullptr) return gpu->Copy(from.data(), to.data(), to.size());
  }
  std::memcpy(to.data(), from.data(), to.size());
  return absl::OkStatus();
}

absl::StatusOr<ibv_mr*> Registry::Attached(const Domain& domain, const memory::Payload& payload,
                                           int access) {
  const memory::Extent extent = payload.extent();
  const bool lent = extent.owner == memory::Extent::Owner::kCaller;
  if (extent.size == 0 || (lent && extent.gpu == nullptr && extent.size < kMinRegisteredTensor)) {
    return nullptr;
  }
  const AddressRange range = PieceFor(AddressRange::Of(extent.data, extent.size),
                                      AddressRange::Of(payload.data(), payload.size()));
  const Key key{range, domain.get(), access};
  std::unique_ptr<memory::Storage::Attachment>& attachment = payload.attachment();
  if (attachment == nullptr) attachment = std::make_unique<Regions>();
  std::vector<std::shared_ptr<Region>>& regions = static_cast<Regions&>(*attachment).all;
  for (const std::shared_ptr<Region>& region : regions | std::views::reverse) {
    if (region->key == key) return region->registration.get();
  }

  if (extent.owner == memory::Extent::Owner::kPool) {
    Owned<ibv_mr> registration = Register(*domain, range, access, nullptr);
    if (registration == nullptr) return CannotRegister(range);
    regions.push_back(std::make_shared<Region>(key, domain, std::move(registration)));
  } else {
    regions.push_back(lent ? Recall(domain, key, extent) : RegisterTensor(domain, key, extent.gpu));
  }
  return regions.back()->registration.get();
}

std::shared_ptr<Registry::Region> Registry::Recall(const Domain& domain, const Key& key,
                                                   const memory::Extent& extent) {
  const memory::GpuMemory* const gpu = extent.gpu;
  const AddressRange& range = std::get<AddressRange>(key);
  const uint64_t pages =
      gpu != nullptr ? gpu->IdentifyPages(range.data(), range.size()).value_or(0) : 0;
  const bool trusted = gpu != nullptr ? pages != 0 : ForgetUnmapped() || extent.permanent;
  if (!trusted) return RegisterTensor(domain, key, gpu);

  const auto known = cache_.find(key);
  if (known != cache_.end() && known->second.gpu_pages == pages) {
    known->second.used_at = MonotonicNow();
    return known->second.region != nullptr ? known->second.region
                                           : RegisterTensor(domain, key, gpu);
  }
  cache_.erase(key);
  if (cache_.size() >= kMaxCached) return RegisterTensor(domain, key, gpu);
  const bool watched = gpu != nullptr || extent.permanent || watch_->Watch(range);
  std::shared_ptr<Region> region = RegisterTensor(domain, key, gpu);
  // A GPU that a card cannot reach stays so, while locked memory may come free.
  if (gpu != nullptr || region->registration != nullptr) {
    cache_[key] = {watched ? region : nullptr, pages, MonotonicNow(), gpu, FirstPageOf(gpu, range)};
  }
  return region;
}

std::shared_ptr<Registry::Region> Registry::RegisterTensor(const Domain& domain, const Key& key,
                                                           const memory::GpuMemory* gpu) {
  const auto& [range, unused, access] = key;
  // A tensor can be staged and a buffer cannot, so half of the limit is left to buffers.
  const std::optional<uint64_t> limit = gpu != nullptr ? std::nullopt : LockedMemoryLimit();
  const bool fits = !limit || PinnedBytes() + range.size() <= *limit / 2;
  return std::make_shared<Region>(key, domain,
                                  fits ? Register(*domain, range, access, gpu) : nullptr);
}

Owned<ibv_mr> Registry::Register(ibv_pd& domain, AddressRange range, int access,
                                 const memory::GpuMemory* gpu) {
  ++usage_.registrations;
  if (gpu != nullptr) return RegisterGpuMemory(domain, *gpu, range, access).region;
  return RegisterByAddress(domain, range, access);
}

bool Registry::ForgetUnmapped() {
  if (!std::exchange(sought_watch_, true)) watch_ = UnmapWatch::OfThisProcess().value_or(nullptr);
  return watch_ != nullptr && watch_->CatchUp(watch_cursor_, [&](AddressRange lost) {
    // The regions are sorted by start, and none is longer than this.
    const uintptr_t reach = std::min<uintptr_t>(lost.begin, kPieceBytes + kMaxPayloadBytes);
    auto entry = cache_.lower_bound({{lost.begin - reach, 0}, nullptr, 0});
    while (entry != cache_.end() && std::get<AddressRange>(entry->first).begin < lost.end) {
      entry = std::get<AddressRange>(entry->first).Overlaps(lost) ? cache_.erase(entry)
                                                                  : std::next(entry);
    }
  });
}

void Registry::Sweep(absl::Time now) {
  if (cache_.empty()) return;
  ForgetUnmapped();
  std::erase_if(cache_, [&](const auto& entry) {
    const auto& [key, cached] = entry;
    // A registration keeps memory that the program has freed from going back to its GPU.
    return now - cached.used_at > kMaxUnused ||
           FirstPageOf(cached.gpu, std::get<AddressRange>(key)) != cached.first_gpu_page;
  });
}

}  // namespace banyan::net
