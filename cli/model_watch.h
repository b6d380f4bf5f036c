// A ModelWatch tells when a safetensors file or a model's folder has been saved anew, completely.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "absl/time/time.h"
#include "cli/write_watch.h"
#include "feed/published_files.h"

namespace banyan::cli {

class ModelWatch {
 public:
  static absl::StatusOr<ModelWatch> Start(const std::filesystem::path& path);

  // Returns the model, loaded into memory.
  absl::StatusOr<std::shared_ptr<feed::PublishedFiles>> Load();
  // Returns true once for each change that has settled. The owner calls it ten times a second.
  bool HasChanged(absl::Time now);

 private:
  // Each file has its inode, its size and its time. The path itself has an empty name.
  using State = std::map<std::string, std::tuple<uint64_t, int64_t, int64_t, int64_t>>;

  ModelWatch(std::filesystem::path path, WriteWatch writes)
      : path_(std::move(path)),
        writes_(std::make_unique<WriteWatch>(std::move(writes))),
        seen_(Look()),
        settled_(seen_) {}

  State Look() const;
  absl::Status CheckAllShardsAreNew(const feed::PublishedFiles& files) const;

  std::filesystem::path path_;
  std::unique_ptr<WriteWatch> writes_;
  State seen_;
  absl::Time seen_at_;
  State settled_;
  State loaded_;
};

}  // namespace banyan::cli
