// The readers of each format. They take decoded text, and fill a draft.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "planning/topology/import/draft.h"
#include "planning/topology/input_file.h"

namespace banyan::planning {

struct Source {
  const std::string& text;
  std::string_view name;

  template <typename... Parts>
  absl::Status Error(size_t line, const Parts&... parts) const {
    return ErrorAt(name, line, absl::StrCat(parts...));
  }
};

// topology.conf, or what `scontrol show topology` prints.
absl::Status ReadSlurmConf(const Source& source, TopologyDraft& draft);
absl::Status ReadSlurmYaml(const Source& source, TopologyDraft& draft);
absl::Status ReadIbnetdiscover(const Source& source, TopologyDraft& draft);
absl::Status ReadDot(const Source& source, TopologyDraft& draft);
absl::Status ReadKubernetesNodes(const Source& source, std::vector<std::string> labels,
                                 TopologyDraft& draft);

}  // namespace banyan::planning
