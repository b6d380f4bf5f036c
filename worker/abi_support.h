// The files that implement the library's C boundary share these helpers.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "banyan/abi.h"
#include "gpu/detour.h"
#include "worker/pending.h"
#include "worker/settings.h"

struct banyan_handle {
  banyan::worker::PendingPtr pending;
  std::shared_ptr<banyan::gpu::Detour> detour;  // Only a collective on a GPU has one.
  std::once_flag described;
  std::string message;
};

namespace banyan::worker {

inline banyan_handle* HandleFor(PendingPtr pending) {
  return new banyan_handle{std::move(pending)};
}

inline banyan_handle* HandleFor(absl::Status status) {
  return HandleFor(std::make_shared<Pending>(std::move(status)));
}

inline Settings SettingsOf(const char* const* settings, size_t count) {
  std::map<std::string, std::string, std::less<>> given;
  for (size_t index = 0; index + 1 < count; index += 2)
    given[settings[index]] = settings[index + 1];
  return Settings(std::move(given));
}

// The next two keep a value that is out of range so, for a later check to refuse.
inline uint32_t NarrowedIndex(uint64_t index) { return std::min<uint64_t>(index, UINT32_MAX); }

template <typename Enum>
Enum Narrowed(int value) {
  return static_cast<Enum>(value < 0 || value > UINT8_MAX ? UINT8_MAX : value);
}

}  // namespace banyan::worker
