// A TraceFile is the file of --trace, in the JSON format that Perfetto and chrome://tracing open. A
// job's ranks may share one: each adds its events under a lock, and leaves the file whole.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/ids.h"
#include "worker/protocol/round_meter.h"

namespace banyan::worker {

class TraceFile {
 public:
  // Refuses a file that holds anything but a trace.
  static absl::StatusOr<std::unique_ptr<TraceFile>> Open(const std::string& path);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  // Replaces the events of any other job.
  absl::Status Add(uint64_t job, Rank rank, const std::string& node,
                   const std::deque<RoundTrace>& rounds) const;

 private:
  TraceFile(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}

  std::string Start(size_t bytes) const;
  absl::Status Lock() const;

  const int descriptor_;
  const std::string path_;
};

}  // namespace banyan::worker
