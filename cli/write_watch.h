// Tells whether a program on this host has written to a file, or to any in a folder, and has yet to
// close it.
#pragma once

#include <filesystem>
#include <string>

#include <set>
#include "absl/status/statusor.h"
#include "net/io/descriptor.h"

namespace banyan::cli {

class WriteWatch {
 public:
  // It sees the writes from now on, also to a later file of that name.
  static absl::StatusOr<WriteWatch> Start(const std::filesystem::path& path);

  bool IsBeingWritten();

 private:
  WriteWatch(net::Descriptor events, std::string name)
      : events_(std::move(events)), name_(std::move(name)) {}

  net::Descriptor events_;
  std::string name_;  // It is empty for a folder.
  std::set<std::string> writing_;
};

}  // namespace banyan::cli
