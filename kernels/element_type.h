// The element types of tensors. The values are part of the wire format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace banyan {

enum class ElementType : uint8_t { kFloat32 = 0, kFloat16 = 1, kBFloat16 = 2 };

inline constexpr uint8_t kElementTypes = 3;

constexpr size_t ElementSize(ElementType type) { return type == ElementType::kFloat32 ? 4 : 2; }

constexpr std::string_view ElementTypeName(ElementType type) {
  return type == ElementType::kFloat32   ? "float32"
         : type == ElementType::kFloat16 ? "float16"
                                         : "bfloat16";
}

}  // namespace banyan
