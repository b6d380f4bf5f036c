#include "model/safetensors.h"

#include <simdutf.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::model {
namespace {

using Json = nlohmann::json;

constexpr std::array<std::string_view, kernels::kElementTypes> kDtypes = {
    "F32", "F16", "BF16", "F64", "I64", "I32", "I16", "I8", "U8", "BOOL"};
constexpr const char* kMetadata = "__metadata__";

absl::Status Malformed(std::string_view why) {
  return absl::DataLossError(absl::StrCat("it is not a safetensors file: ", why));
}

absl::StatusOr<StoredTensor> ReadEntry(const std::string& name, const Json& entry, uint64_t start,
                                       uint64_t size) {
  const auto whole = [](const Json& list) {
    return list.is_array() && std::ranges::all_of(list, [](const Json& number) {
             return number.is_number_unsigned() && number.get<uint64_t>() <= INT64_MAX;
           });
  };
  const auto has = [&](const char* key) { return entry.contains(key) && whole(entry[key]); };
  if (!has("shape") || !has("data_offsets") || entry["data_offsets"].size() != 2 ||
      !entry.contains("dtype") || !entry["dtype"].is_string()) {
    return Malformed(absl::StrCat("tensor ", Quoted(name), " lacks its dtype, shape or offsets"));
  }
  const auto [begin, end] = entry["data_offsets"].get<std::array<uint64_t, 2>>();
  if (begin > end || end > size - start) {
    return absl::DataLossError(absl::StrCat("it is cut short, in tensor ", Quoted(name)));
  }
  StoredTensor tensor{name, entry["dtype"], entry["shape"], start + begin, end - begin};
  const std::optional<uint64_t> bits = DtypeBits(tensor.dtype);
  if (!bits) return tensor;
  double bytes = static_cast<double>(*bits) / 8;
  for (const int64_t extent : tensor.shape) bytes *= static_cast<double>(extent);
  if (bytes == static_cast<double>(tensor.bytes)) return tensor;
  return Malformed(absl::StrCat("the size of tensor ", Quoted(name), " does not fit its shape"));
}

}  // namespace

std::string_view DtypeOf(kernels::ElementType type) {
  return kDtypes.at(static_cast<size_t>(type));
}

std::optional<kernels::ElementType> ElementTypeOf(std::string_view dtype) {
  const auto* found = std::ranges::find(kDtypes, dtype);
  if (found == kDtypes.end()) return std::nullopt;
  return static_cast<kernels::ElementType>(found - kDtypes.begin());
}

std::optional<uint64_t> DtypeBits(std::string_view dtype) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, dtype) > 0;
  };
  if (among({"BF16", "F16", "I16", "U16"})) return 16;
  if (among({"F32", "I32", "U32"})) return 32;
  if (among({"U8", "I8", "BOOL", "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"}))
    return 8;
  if (among({"I64", "U64", "F64", "C64"})) return 64;
  if (among({"F6_E2M3", "F6_E3M2"})) return 6;
  if (dtype == "F4") return 4;
  return std::nullopt;
}

absl::Status CheckStorable(const std::string& name) {
  if (name != kMetadata && simdutf::validate_utf8(name.data(), name.size()))
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("tensor ", Quoted(name),
                   " cannot go in a safetensors file, whose names are UTF-8 and not ", kMetadata));
}

std::string LayOutSafetensors(std::vector<StoredTensor>& tensors,
                              const std::map<std::string, std::string>& metadata) {
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const StoredTensor& tensor) { return DtypeBits(tensor.dtype); });
  uint64_t end = 0;
  // The header has its keys in order, and null stands for the metadata. A million tensors would
  // take gigabytes as one JSON value.
  std::vector<std::pair<std::string_view, const StoredTensor*>> keys = {{kMetadata, nullptr}};
  for (StoredTensor& tensor : tensors) {
    tensor.offset = std::exchange(end, end + tensor.bytes);
    keys.emplace_back(tensor.name, &tensor);
  }
  std::ranges::sort(keys);
  std::string header = std::string(sizeof(uint64_t), ' ') + "{";
  for (const auto& [key, tensor] : keys) {
    absl::StrAppend(&header, Json(key).dump(), ":");
    if (tensor == nullptr) {
      absl::StrAppend(&header, Json(metadata).dump(), ",");
      continue;
    }
    absl::StrAppend(&header, R"({"data_offsets":[)", tensor->offset, ",",
                    tensor->offset + tensor->bytes, R"(],"dtype":")", tensor->dtype,
                    R"(","shape":[)", absl::StrJoin(tensor->shape, ","), "]},");
  }
  header.back() = '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t json_bytes = header.size() - sizeof(uint64_t);
  std::memcpy(header.data(), &json_bytes, sizeof json_bytes);
  for (StoredTensor& tensor : tensors) tensor.offset += header.size();
  return header;
}

absl::StatusOr<std::vector<StoredTensor>> ReadSafetensorsHeader(const File& file) {
  uint64_t json_bytes = 0;
  if (file.size() < sizeof json_bytes) return Malformed("it has no header");
  BANYAN_RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(&json_bytes, 1))));
  if (json_bytes > std::min(kMaxHeaderBytes, file.size() - sizeof json_bytes)) {
    return Malformed("its first 8 bytes are not the size of a header");
  }
  BANYAN_ASSIGN_OR_RETURN(const std::string text, file.ReadText(sizeof json_bytes, json_bytes));
  const Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) return Malformed("its header is not a JSON object");
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : json.items()) {
    if (name == kMetadata) continue;
    BANYAN_ASSIGN_OR_RETURN(tensors.emplace_back(),
                            ReadEntry(name, entry, sizeof json_bytes + json_bytes, file.size()));
  }
  return tensors;
}

}  // namespace banyan::model
