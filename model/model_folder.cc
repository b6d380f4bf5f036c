#include "model/model_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "model/manifest.h"

namespace banyan::model {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEnding = ".safetensors";
constexpr int kMaxDepth = 16;
constexpr uint64_t kMaxIndexBytes = 512 * kMiB;

using FilesByName = absl::btree_map<std::string, FolderFile*, std::less<>>;

absl::Status ReadTensors(FolderFile& opened) {
  BANYAN_ASSIGN_OR_RETURN(opened.tensors, WithContext(ReadSafetensorsHeader(opened.file),
                                                      Printable(opened.file.name())));
  std::ranges::stable_sort(opened.tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.offset, tensor.bytes);
  });
  return absl::OkStatus();
}

absl::Status Incomplete(std::string_view what) {
  return absl::DataLossError(absl::StrCat("the folder is incomplete: ", what));
}

// Returns the files that the index names.
absl::StatusOr<std::vector<FolderFile*>> ReadIndex(const FolderFile& index,
                                                   const FilesByName& files) {
  BANYAN_ASSIGN_OR_RETURN(const std::string text,
                          index.file.ReadText(0, std::min(index.file.size(), kMaxIndexBytes)));
  const auto json = nlohmann::json::parse(text, nullptr, false);
  const auto map = json.is_object() ? json.find("weight_map") : json.end();
  const auto is_text = [](const nlohmann::json& each) { return each.is_string(); };
  if (map == json.end() || !map->is_object() || !std::all_of(map->begin(), map->end(), is_text))
    return absl::DataLossError(Quoted(index.name) + " is no JSON with a weight_map of files");
  std::vector<FolderFile*> shards;
  absl::flat_hash_map<std::string, absl::flat_hash_set<std::string_view>> names_in;
  for (const auto& [tensor, value] : map->items()) {
    const auto& given = value.get_ref<const std::string&>();
    const auto [names, added] = names_in.try_emplace(given);
    if (added) {
      const std::string name = (fs::path(index.name).parent_path() / given).lexically_normal();
      const auto shard = files.find(name);
      if (shard == files.end())
        return Incomplete(
            absl::StrCat(Quoted(index.name), " names ", Quoted(given), ", which it lacks"));
      if (std::ranges::count(shards, shard->second) == 0) shards.push_back(shard->second);
      for (const StoredTensor& stored : shard->second->tensors) names->second.insert(stored.name);
    }
    if (!names->second.contains(tensor)) {
      return Incomplete(absl::StrCat(Quoted(given), " lacks tensor ", Quoted(tensor), ", which ",
                                     Quoted(index.name), " puts there"));
    }
  }
  return shards;
}

// A name such as model-00001-of-00003.safetensors says which others there must be.
absl::Status CheckSiblings(std::string_view name, const FilesByName& files) {
  constexpr size_t kDigits = 5;
  constexpr std::string_view kOf = "-of-";
  const size_t of = name.rfind(kOf);
  uint32_t own = 0;
  uint32_t count = 0;
  if (of == std::string_view::npos || of < kDigits ||
      !absl::SimpleAtoi(name.substr(of - kDigits, kDigits), &own) ||
      !absl::SimpleAtoi(absl::StripSuffix(name.substr(of + kOf.size()), kEnding), &count))
    return absl::OkStatus();
  const auto sibling = [&](uint32_t number) {
    return absl::StrFormat("%s%05d%s", name.substr(0, of - kDigits), number, name.substr(of));
  };
  // Some publishers count from 0.
  const uint32_t last = files.contains(sibling(0)) ? count - 1 : count;
  for (const uint32_t number : {own - 1, own + 1}) {
    if (number >= 1 && number <= last && !files.contains(sibling(number)))
      return Incomplete("it lacks " + Quoted(sibling(number)));
  }
  return absl::OkStatus();
}

// On other file systems than its own, macOS keeps a file's attributes in one that starts with "._".
bool HoldsTensors(const FolderFile& each) {
  return each.name.ends_with(kEnding) && !fs::path(each.name).filename().native().starts_with("._");
}

// Saving a model whole leaves an earlier save's index behind, and saving it in shards leaves its
// one file. Loaders take that file either way.
absl::StatusOr<std::vector<FolderFile*>> ChooseWeights(const FilesByName& files) {
  const auto find = [&](std::string_view name) {
    return files.contains(name) ? files.at(name) : nullptr;
  };
  FolderFile* const whole = find(kWeightsFile);
  FolderFile* const index = find(absl::StrCat(kWeightsFile, kIndexEnding));
  if (index != nullptr) {
    absl::StatusOr<std::vector<FolderFile*>> shards = ReadIndex(*index, files);
    if (whole == nullptr && shards.ok()) shards->push_back(index);
    if (whole == nullptr) return shards;
    if (shards.ok() && std::ranges::count(*shards, whole) == 0) {
      return absl::DataLossError(absl::StrCat(
          "the folder has weights both in ", Quoted(whole->name), " and in the shards of ",
          Quoted(index->name), "; remove those of the earlier save"));
    }
  }
  if (FolderFile* const one = whole != nullptr ? whole : find("adapter_model.safetensors"))
    return std::vector{one};
  std::vector<FolderFile*> at_top;
  for (const auto& [name, each] : files) {
    if (HoldsTensors(*each) && name.find('/') == std::string::npos) at_top.push_back(each);
  }
  return at_top;
}

absl::Status FindWeights(std::vector<FolderFile>& all) {
  if (std::ranges::none_of(all, HoldsTensors))
    return absl::DataLossError("the folder has no safetensors file");
  FilesByName files;
  for (FolderFile& each : all) {
    files[each.name] = &each;
    if (HoldsTensors(each)) BANYAN_RETURN_IF_ERROR(ReadTensors(each));
  }
  for (const FolderFile& each : all) {
    if (HoldsTensors(each)) BANYAN_RETURN_IF_ERROR(CheckSiblings(each.name, files));
    const std::string_view stem = absl::StripSuffix(each.name, kIndexEnding);
    if (stem != each.name && stem.ends_with(kEnding) && !files.contains(stem) &&
        !stem.starts_with("._"))
      BANYAN_RETURN_IF_ERROR(ReadIndex(each, files).status());
  }
  BANYAN_ASSIGN_OR_RETURN(const std::vector<FolderFile*> weights, ChooseWeights(files));
  absl::flat_hash_map<std::string_view, const FolderFile*> homes;
  for (FolderFile* each : weights) {
    each->of_weights = true;
    for (const StoredTensor& tensor : each->tensors) {
      if (const auto [home, added] = homes.try_emplace(tensor.name, each); !added) {
        return absl::DataLossError(absl::StrCat("tensor ", Quoted(tensor.name), " is in both ",
                                                Quoted(home->second->name), " and ",
                                                Quoted(each->name)));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ListFolder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink,
                                         error);
  for (size_t seen = 0; !error && entry != fs::end(entry); entry.increment(error)) {
    if (++seen > kMaxFiles || entry.depth() > kMaxDepth) {
      return Invalid(Printable(folder.native()), " has more than ", kMaxFiles,
                     " files, or folders ", kMaxDepth, " deep");
    }
    if (std::error_code ignored; !entry->is_directory(ignored)) {
      names.push_back(entry->path().lexically_relative(folder));
    } else if (entry->path().filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
    }
  }
  if (error) return FileError(error.value(), "read", folder);
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<std::vector<FolderFile>> OpenModel(const fs::path& path) {
  std::vector<FolderFile> files;
  if (std::error_code ignored; !fs::is_directory(path, ignored)) {
    BANYAN_ASSIGN_OR_RETURN(File file, File::Open(path));
    BANYAN_RETURN_IF_ERROR(
        ReadTensors(files.emplace_back(std::string(kWeightsFile), std::move(file), true)));
    return files;
  }
  // The path may be a link that is about to be replaced.
  std::error_code ignored;
  const fs::path folder = fs::canonical(path, ignored);
  BANYAN_ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(folder));
  for (std::string& name : names) {
    BANYAN_ASSIGN_OR_RETURN(File file, File::Open(folder / name));
    files.emplace_back(std::move(name), std::move(file));
  }
  BANYAN_RETURN_IF_ERROR(WithContext(FindWeights(files), Printable(path.native())));
  return files;
}

}  // namespace banyan::model
