// A model as Hugging Face's libraries save it: a folder with safetensors files, an index where
// there are several, and other files such as a config. A lone safetensors file counts as such a
// folder.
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
  std::string name;  // It is a path within the folder. A lone file has the usual name.
  File file;
  // It has some of the model's tensors, or is their index. A folder may have further safetensors
  // files, such as another copy of the model or its components, which count as any other file.
  bool of_weights = false;
  std::vector<StoredTensor> tensors;  // They are in the order of their bytes.
};

// These are sorted paths within the folder. Links are followed, and hidden folders are left out.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::filesystem::path& folder);

// It refuses a folder without weights, and by name one that lacks a shard or has one that is cut
// short.
absl::StatusOr<std::vector<FolderFile>> OpenModel(const std::filesystem::path& path);

}  // namespace banyan::model
