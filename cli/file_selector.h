// A FileSelector asks another program what a subscriber should take, through files in a folder.
// Python's Subscriber answers for its `select`.
//
// `question` is JSON with an `id`, and `tensors`: a list of each one's name, type and shape. The
// program writes `answer-ID` in one step. It is JSON with an `error`, or with `parts`: for each
// tensor null, or a first index and an end for each dimension.
#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include "feed/subscriber_member.h"

namespace banyan::cli {

class FileSelector final : public feed::Selector {
 public:
  explicit FileSelector(std::filesystem::path folder) : folder_(std::move(folder)) {}

  absl::Status Ask(model::Manifest manifest) override;
  absl::StatusOr<std::optional<feed::Selection>> Answer() override;

 private:
  const std::filesystem::path folder_;
  model::Manifest manifest_;
  std::string id_;
};

}  // namespace banyan::cli
