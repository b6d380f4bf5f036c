// ElementType lists the types of tensors' elements. Its values are part of the wire format.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace banyan::kernels {

// Optimizers and codecs compute with the first three. Tensors of the others are only kept and
// copied, or reduced by a collective.
enum class ElementType : uint8_t {
  kFloat32,
  kFloat16,
  kBFloat16,
  kFloat64,
  kInt64,
  kInt32,
  kInt16,
  kInt8,
  kUInt8,
  kBool,
};

inline constexpr uint8_t kFloatTypes = 3;
inline constexpr uint8_t kElementTypes = 10;

constexpr bool IsComputable(ElementType type) { return static_cast<uint8_t>(type) < kFloatTypes; }

constexpr bool IsFloating(ElementType type) { return type <= ElementType::kFloat64; }

// The type must be computable. A GPU's kernels use this one, so that they have only two cases.
constexpr size_t FloatSize(ElementType type) { return type == ElementType::kFloat32 ? 4 : 2; }

constexpr size_t ElementSize(ElementType type) {
  constexpr std::array<uint8_t, kElementTypes> kSizes = {4, 2, 2, 8, 8, 4, 2, 1, 1, 1};
  return kSizes[static_cast<size_t>(type)];
}

constexpr std::string_view ElementTypeName(ElementType type) {
  constexpr std::array<std::string_view, kElementTypes> kNames = {
      "float32", "float16", "bfloat16", "float64", "int64",
      "int32",   "int16",   "int8",     "uint8",   "bool"};
  return kNames[static_cast<size_t>(type)];
}

}  // namespace banyan::kernels
