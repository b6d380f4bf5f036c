// Reads an MPI hostfile or a bare hostlist, which names hosts and says nothing of switches.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/import/formats.h"

namespace banyan::planning {
namespace {

bool IsCount(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, absl::ascii_isdigit);
}

}  // namespace

std::optional<std::string> HostlistIn(std::string_view line) {
  const std::string joined =
      absl::StrReplaceAll(line.substr(0, line.find('#')), {{", ", ","}, {" = ", "="}});
  const std::vector<std::string_view> words = Words(joined);
  if (words.empty()) return std::nullopt;
  // Open MPI has "user@n1 slots=8", MPICH "n1:8 ifhn=n1-ib", and LSF "n1 8".
  const auto is_setting = [](auto word) { return IsCount(word) || absl::StrContains(word, '='); };
  std::string_view names = words[0].substr(words[0].find('@') + 1);
  if (const size_t colon = names.find(':'); IsCount(names.substr(colon + 1)))
    names = names.substr(0, colon);
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-,[]", c); };
  if (names.empty() || !absl::ascii_isalnum(names[0]) || !std::ranges::all_of(names, fits) ||
      !std::all_of(words.begin() + 1, words.end(), is_setting))
    return std::nullopt;
  return std::string(names.substr(0, names.find_last_not_of(',') + 1));
}

absl::Status ReadHostfile(const Source& source, TopologyDraft& draft) {
  const NodeId above = draft.Switch("switch");
  absl::flat_hash_set<NodeId> seen;
  size_t number = 0;
  size_t named = 0;
  for (std::string_view line : absl::StrSplit(source.text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    const std::optional<std::string> hostlist = HostlistIn(line);
    if (!hostlist) {
      return source.Error(number, "the file starts as a list of hosts, but ", Quoted(line),
                          " is not a name or a hostlist, with an optional count of slots");
    }
    const absl::StatusOr<std::vector<std::string>> names = ExpandHostlist(*hostlist);
    if (!names.ok()) return source.Error(number, names.status().message());
    named += names->size();
    if (named > kMaxLinks)
      return source.Error(number, "it lists more than the limit of ", kMaxLinks, " names");
    for (const std::string& name : *names) {
      // Some launchers repeat a host for each of its slots.
      if (const NodeId host = draft.Host(name); seen.insert(host).second)
        BANYAN_RETURN_IF_ERROR(WithContext(draft.Join(host, above), Printable(source.name)));
    }
  }
  draft.Note(
      "read a list of hosts, and put them all under one switch. If they are in several racks, add "
      "those, or give the scheduler no file, and it finds them");
  return absl::OkStatus();
}

}  // namespace banyan::planning
