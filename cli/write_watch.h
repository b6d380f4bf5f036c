// A WriteWatch tells whether a program on this host has written to a file, or to any in a folder,
// and has yet to close it.
#pragma once

#include <filesystem>
#include <string>

#include <cstdint>
#include <set>
#include "absl/status/statusor.h"
#include "net/io/descriptor.h"

namespace banyan::cli {

class WriteWatch {
 public:
  // The watch sees the writes from now on, also to a later file of that name.
  static absl::StatusOr<WriteWatch> Start(const std::filesystem::path& path);

  bool IsBeingWritten();
  // Returns the safetensors files of the latest save, as of the last IsBeingWritten. A save ends
  // where one of its files is finished again, after another has been.
  const std::set<std::string>& saved() const { return saved_; }
  void ForgetSaved() { saved_.clear(); }

 private:
  WriteWatch(net::Descriptor events, std::string name)
      : events_(std::move(events)), name_(std::move(name)) {}

  void OnEvent(uint32_t mask, const std::string& name);

  net::Descriptor events_;
  std::string name_;  // The name is empty for a folder.
  std::set<std::string> writing_;
  std::set<std::string> saved_;
  std::string last_saved_;
};

}  // namespace banyan::cli
