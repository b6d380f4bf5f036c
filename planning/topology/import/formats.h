// Each format has a reader, which takes decoded text and fills a draft.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "planning/topology/import/draft.h"
#include "planning/topology/input_file.h"

namespace banyan::planning {

struct Source {
  const std::string& text;
  std::string_view name;
  const ImportOptions& options;

  template <typename... Parts>
  absl::Status Error(size_t line, const Parts&... parts) const {
    return ErrorAt(name, line, absl::StrCat(parts...));
  }
};

inline std::vector<std::string_view> Words(std::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar(" \t"), absl::SkipEmpty());
}

// Reads topology.conf, or what `scontrol show topology` prints.
absl::Status ReadSlurmConf(const Source& source, TopologyDraft& draft);
absl::Status ReadSlurmYaml(const Source& source, TopologyDraft& draft);
absl::Status ReadIbnetdiscover(const Source& source, TopologyDraft& draft);
absl::Status ReadIbnetdiscoverPorts(const Source& source, TopologyDraft& draft);
absl::Status ReadIblinkinfo(const Source& source, TopologyDraft& draft);
absl::Status ReadDot(const Source& source, TopologyDraft& draft);
absl::Status ReadContainerlab(const Source& source, TopologyDraft& draft);
absl::Status ReadHostfile(const Source& source, TopologyDraft& draft);

// Returns the hosts on a line of a hostfile, if it is such a line.
std::optional<std::string> HostlistIn(std::string_view line);

}  // namespace banyan::planning
