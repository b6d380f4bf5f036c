// `banyan plan` takes its requests from a file or from flags. Every error is InvalidArgument.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/planner/demand.h"
#include "planning/topology/topology.h"

namespace banyan::cli {

// A RequestText is a request as the user wrote it. Empty text means a value that was not given.
struct RequestText {
  std::vector<std::string> sources;  // The sources and the receivers are hostlists.
  std::vector<std::string> receivers;
  std::string rate;
  std::string size;
  bool upward = false;
};

absl::StatusOr<planning::Demand> ParseRequest(const planning::Topology& topology,
                                              const RequestText& text);

// Parses a JSON list of requests. An error starts with the file's name and the line.
absl::StatusOr<std::vector<planning::Demand>> ParseRequestFile(const planning::Topology& topology,
                                                               std::string_view text,
                                                               std::string_view file_name);

}  // namespace banyan::cli
