// Fixed-width numbers in byte strings. The wire is little-endian, as is every supported machine.
#pragma once

#include <bit>
#include <string>
#include <string_view>
#include <type_traits>

namespace banyan::net {

static_assert(std::endian::native == std::endian::little);

template <typename T>
  requires std::is_trivially_copyable_v<T>
void AppendBytes(std::string& out, const T& value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Takes a value off the front of `in`. Returns false, and takes nothing, where `in` is too short.
template <typename T>
  requires std::is_trivially_copyable_v<T>
[[nodiscard]] bool TakeBytes(std::string_view& in, T& value) {
  if (in.size() < sizeof value) return false;
  in.copy(reinterpret_cast<char*>(&value), sizeof value);
  in.remove_prefix(sizeof value);
  return true;
}

}  // namespace banyan::net
