#include "feed/changes.h"

#include <cstring>

#include "kernels/search.h"
#include "model/chunk_schedule.h"
#include "net/wire/frame.h"

namespace banyan::feed {
namespace {

constexpr size_t kUnit = 2;
constexpr size_t kMaxSkip = 4;
constexpr uint32_t kMore = 0x80;

}  // namespace

std::optional<std::span<const std::byte>> ChangeFinder::Find(std::span<const std::byte> before,
                                                             std::span<const std::byte> after) {
  units_.resize(after.size() / kUnit + kernels::kIndexSlack);
  const size_t count = kernels::FindDifferent(kernels::ElementType::kBFloat16, after.data(),
                                              before.data(), after.size() / kUnit, units_.data());
  if (count * (kUnit + 1) >= after.size()) return std::nullopt;
  const auto size = static_cast<uint32_t>(after.size());
  changes_.resize(sizeof size + 1 + count * (kUnit + kMaxSkip));
  std::memcpy(changes_.data(), &size, sizeof size);
  size_t at = sizeof size;
  if (size % kUnit != 0) changes_[at++] = after.back();
  uint32_t next = 0;
  for (const uint32_t unit : std::span(units_).first(count)) {
    uint32_t skip = unit - next;
    for (; skip >= kMore; skip /= kMore) changes_[at++] = static_cast<std::byte>(skip | kMore);
    changes_[at++] = static_cast<std::byte>(skip);
    std::memcpy(&changes_[at], &after[unit * kUnit], kUnit);
    at += kUnit;
    next = unit + 1;
  }
  if (at >= after.size()) return std::nullopt;
  return std::span(changes_).first(at);
}

absl::StatusOr<uint32_t> ChangedSize(std::span<const std::byte> changes) {
  uint32_t size = 0;
  if (changes.size() >= sizeof size) std::memcpy(&size, changes.data(), sizeof size);
  if (size == 0 || size > model::kMaxChunkBytes)
    return net::ProtocolError("changes are to no chunk");
  return size;
}

absl::Status ApplyChanges(std::span<const std::byte> changes, std::span<std::byte> run) {
  uint64_t unit = 0;
  size_t at = sizeof(uint32_t);
  if (run.size() % kUnit != 0 && at < changes.size()) run.back() = changes[at++];
  for (; at < changes.size(); at += kUnit, ++unit) {
    bool more = true;
    for (size_t digit = 0; more && digit < kMaxSkip && at < changes.size(); ++digit) {
      const auto byte = static_cast<uint64_t>(changes[at++]);
      unit += byte % kMore << 7 * digit;
      more = byte >= kMore;
    }
    if (more || changes.size() - at < kUnit || unit >= run.size() / kUnit)
      return net::ProtocolError("changes are cut short, or lie outside their chunk");
    std::memcpy(&run[unit * kUnit], &changes[at], kUnit);
  }
  return absl::OkStatus();
}

}  // namespace banyan::feed
