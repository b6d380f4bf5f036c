// OpenModel reads a model as Hugging Face's libraries save it: a folder with safetensors files, an
// index where there are several, and other files such as a config. A lone safetensors file counts
// as such a folder.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/file.h"
#include "model/safetensors.h"

namespace banyan::model {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kIndexEnding = ".index.json";

struct FolderFile {
  std::string name;  // The name is a path within the folder, or kWeightsFile for a lone file.
  File file;
  // If set, the file has some of the model's tensors, or is their index. Further safetensors files,
  // such as another copy of the model or its components, count as any other file.
  bool of_weights = false;
  std::vector<StoredTensor> tensors;  // The tensors are in the order of their bytes.
};

// Returns the sorted paths within the folder. Links are followed, and hidden folders are left out.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::filesystem::path& folder);

// Refuses a folder without weights. If a shard is missing or cut short, the error names it.
absl::StatusOr<std::vector<FolderFile>> OpenModel(const std::filesystem::path& path);

}  // namespace banyan::model
