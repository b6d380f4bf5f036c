// Tests of feeds publish this file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>

#include "absl/strings/str_cat.h"

namespace banyan::testing {

// Returns a safetensors file whose one tensor, "t", has so many random bytes.
inline std::string RandomModelFile(size_t bytes, uint32_t seed) {
  const std::string header = absl::StrCat(R"({"t":{"dtype":"U8","shape":[)", bytes,
                                          R"(],"data_offsets":[0,)", bytes, "]}}");
  std::string file = static_cast<char>(header.size()) + std::string(7, '\0') + header;
  std::mt19937 random(seed);
  for (size_t index = 0; index < bytes; ++index) file += static_cast<char>(random());
  return file;
}

}  // namespace banyan::testing
