// A safetensors file holds the size of a header in 64 bits, the header in JSON, and then the
// tensors' bytes, with no gaps.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/element_type.h"
#include "model/file.h"

namespace banyan::model {

// The format's own library has the same limit.
inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;

struct StoredTensor {
  std::string name;
  std::string dtype;  // The format names the types, such as "F32".
  std::vector<int64_t> shape;
  // The offset counts from the start of the file.
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

std::string_view DtypeOf(kernels::ElementType type);
std::optional<kernels::ElementType> ElementTypeOf(std::string_view dtype);
// Returns nullopt for an unknown type.
std::optional<uint64_t> DtypeBits(std::string_view dtype);
// Checks that a file can hold a tensor of this name.
absl::Status CheckStorable(const std::string& name);

// Returns all that comes before the tensors' bytes. Also sorts `tensors` into the order in which
// their bytes must follow, which keeps each aligned, and sets their offsets.
std::string LayOutSafetensors(std::vector<StoredTensor>& tensors,
                              const std::map<std::string, std::string>& metadata);

// Every tensor lies within the file, and those of known types have the size of their shape.
absl::StatusOr<std::vector<StoredTensor>> ReadSafetensorsHeader(const File& file);

}  // namespace banyan::model
