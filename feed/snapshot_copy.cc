#include "feed/snapshot_copy.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <system_error>
#include <thread>

#include "base/system.h"
#include "model/checksum.h"
#include "net/io/signals_blocked.h"

namespace banyan::feed {
namespace {

constexpr uint64_t kMaxCopyThreads = 4;
// A thread takes so many bands at a time. For fewer, it would not be worth starting.
constexpr uint64_t kBandsAtOnce = 32;

uint64_t CopyThreadsFor(uint64_t bands) {
  return std::min({bands / kBandsAtOnce, static_cast<uint64_t>(UsableCores()), kMaxCopyThreads});
}

// The checksum is of the copy, since another of the program's threads may be writing the source.
uint64_t CopyBand(const model::Box& part, uint64_t band, const PartCopy& copy) {
  const model::Interval bytes = model::ExtentIn(part, model::Bands(part, kBandBytes)[band]);
  std::byte* const target = copy.target + bytes.first;
  std::memcpy(target, copy.source + bytes.first, bytes.size());
  return model::Checksum({target, bytes.size()});
}

}  // namespace

std::optional<uint64_t> BandChecksums::Of(size_t part, uint64_t band) const {
  if (first_band.empty() || first_band[part] == first_band[part + 1]) return std::nullopt;
  return checksums[first_band[part] + band];
}

BandChecksums CopyParts(const Parts& parts, std::span<const PartCopy> copies) {
  BandChecksums made{
      NumberBands(parts, [&](size_t part) { return copies[part].source != nullptr; })};
  const std::vector<uint64_t>& firsts = made.first_band;
  const uint64_t bands = firsts.back();
  made.checksums.resize(bands);
  std::atomic<uint64_t> taken = 0;
  const auto work = [&] {
    for (uint64_t first = 0; (first = taken.fetch_add(kBandsAtOnce)) < bands;) {
      for (uint64_t band = first; band < std::min(first + kBandsAtOnce, bands); ++band) {
        const size_t part = std::ranges::upper_bound(firsts, band) - firsts.begin() - 1;
        made.checksums[band] = CopyBand(parts[part].box, band - firsts[part], copies[part]);
      }
    }
  };
  std::vector<std::jthread> helpers;
  for (uint64_t threads = CopyThreadsFor(bands); threads > 1; --threads) {
    const net::SignalsBlocked blocked;
    try {
      helpers.emplace_back(work);
    } catch (const std::system_error&) {
      break;  // The process may have no more threads, and those that it has do all the work.
    }
  }
  work();
  helpers.clear();
  return made;
}

}  // namespace banyan::feed
