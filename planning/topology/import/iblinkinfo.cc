// The output of iblinkinfo has a heading for each device, and a line for each of its ports that
// names the far end by its LID. With --line there are no headings, and both ends have GUIDs.
#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/import/formats.h"
#include "planning/topology/import/subnet.h"

namespace banyan::planning {
namespace {

struct CableEnd {
  std::string_view guid;
  std::string_view lid;
  std::string_view port;
  std::string_view description;
};

// Parses text like 0x11 "n1 mlx5_0" 4 1[  ]. The GUID may be missing, and the description last.
std::optional<CableEnd> EndIn(std::string_view text) {
  CableEnd end;
  std::string_view rest = absl::StripAsciiWhitespace(text);
  if (const size_t open = rest.find('"'), close = rest.rfind('"'); open < close)
    end.description = absl::StripAsciiWhitespace(rest.substr(open + 1, close - open - 1));
  if (absl::ConsumePrefix(&rest, "0x")) {
    end.guid = rest.substr(0, rest.find_first_of(" \t"));
    rest = absl::StripLeadingAsciiWhitespace(rest.substr(end.guid.size()));
  }
  if (rest.starts_with('"')) rest.remove_prefix(rest.rfind('"') + 1);
  const std::vector<std::string_view> words = Words(rest.substr(0, rest.find('[')));
  if (words.size() != 2 || !absl::StrContains(rest, '[')) return std::nullopt;
  end.lid = words[0];
  end.port = words[1];
  return end;
}

class LinkInfoReader {
 public:
  explicit LinkInfoReader(const Source& source) : source_(source) {}

  absl::Status Read(TopologyDraft& draft) {
    size_t number = 0;
    for (const std::string_view line : absl::StrSplit(source_.text, '\n'))
      BANYAN_RETURN_IF_ERROR(ReadLine(absl::StripAsciiWhitespace(line), ++number));
    for (Cable& cable : cables_) BANYAN_RETURN_IF_ERROR(FindFarEnd(cable));
    for (const auto& [near, far, rate, line] : cables_) {
      subnet_.Add(IdOf(near), {near.description, true, near.port});
      subnet_.Add(IdOf(far), {far.description, false, far.port});
      subnet_.Join({IdOf(near), near.port}, {IdOf(far), far.port}, rate, line);
    }
    BANYAN_RETURN_IF_ERROR(subnet_.Fill(source_, "iblinkinfo", draft));
    if (!inactive_.empty()) {
      draft.Note(absl::StrCat("left out ", Counted(inactive_.size(), "port"),
                              " with a cable but not Active, from line ", inactive_.front()));
    }
    return absl::OkStatus();
  }

 private:
  struct Cable {
    CableEnd near;
    CableEnd far;
    std::optional<Rate> rate;
    size_t line;
  };

  absl::Status ReadLine(std::string_view line, size_t number) {
    const size_t open = line.find("==(");
    if (open == std::string_view::npos) {
      if (!line.empty() && !line.starts_with('#') && !ReadHeading(line)) subnet_.LeaveOut(number);
      return absl::OkStatus();
    }
    const auto malformed = [&] {
      return source_.Error(number, "expected a port under a Switch: or CA: line, such as ",
                           R"(2 1[  ] ==( 4X 53.125 Gbps Active/  LinkUp)==> 4 1[  ] "n1" ( ))");
    };
    const size_t close = line.find("==>", open);
    std::optional<CableEnd> near = EndIn(line.substr(0, open));
    if (close == std::string_view::npos || !near) return malformed();
    if (near->guid.empty()) near->guid = heading_.guid;
    if (near->description.empty()) near->description = heading_.description;
    if (near->guid.empty()) return malformed();
    if (!prefix_.empty()) prefixes_[near->guid] = prefix_;
    ports_[near->guid].insert(near->port);
    const std::string_view state = line.substr(open + 3, close - open - 3);
    if (!absl::StrContains(state, "Active")) {
      if (!absl::StrContains(state, "Down")) inactive_.push_back(number);
      return absl::OkStatus();
    }
    guids_[near->lid].insert(near->guid);
    if (absl::StrContains(line.substr(close), "Port not available")) return absl::OkStatus();
    const std::optional<CableEnd> far = EndIn(line.substr(close + 3));
    const std::vector<std::string_view> words = Words(state);
    if (!far || words.size() < 2) return malformed();
    cables_.push_back({*near, *far,
                       LinkRate(words[0], absl::StrContains(state, "FDR10") ? "FDR10" : words[1]),
                       number});
    return absl::OkStatus();
  }

  // Reads "Switch: 0xa0 leaf:" or "CA: n1 mlx5_0:". Old versions write no colon after the kind.
  bool ReadHeading(std::string_view line) {
    const std::string_view word = line.substr(0, line.find_first_of(": "));
    if (word != "Switch" && word != "CA" && word != "Router") return false;
    prefix_ = word == "Switch" ? "S-" : word == "CA" ? "H-" : "R-";
    line = absl::StripSuffix(absl::StripPrefix(line.substr(word.size()), ":"), ":");
    line = absl::StripLeadingAsciiWhitespace(line);
    heading_ = {};
    if (word == "Switch" && absl::ConsumePrefix(&line, "0x"))
      heading_.guid = line.substr(0, line.find(' '));
    heading_.description = absl::StripAsciiWhitespace(line.substr(heading_.guid.size()));
    return true;
  }

  absl::Status FindFarEnd(Cable& cable) {
    CableEnd& far = cable.far;
    if (far.guid.empty()) {
      const std::set<std::string_view>& guids = guids_[far.lid];
      if (guids.size() > 1) {
        return source_.Error(cable.line, "two devices have the LID ", Quoted(far.lid),
                             "; for several subnets in one file, use iblinkinfo --line");
      }
      // With --switches-only, an adapter's LID is all that tells it from others.
      far.guid = guids.empty() ? far.lid : *guids.begin();
    }
    ports_[far.guid].insert(far.port);
    return absl::OkStatus();
  }

  // Where no heading tells, a switch is what has several ports under one GUID.
  std::string IdOf(const CableEnd& end) const {
    const auto told = prefixes_.find(end.guid);
    const bool is_switch = ports_.at(end.guid).size() > 1 || end.description.starts_with("MF0;");
    return absl::StrCat(told != prefixes_.end() ? told->second : is_switch ? "S-" : "H-", end.guid);
  }

  const Source& source_;
  Subnet subnet_;
  CableEnd heading_;
  std::string_view prefix_;
  std::vector<Cable> cables_;
  std::vector<size_t> inactive_;
  std::map<std::string_view, std::set<std::string_view>> guids_;  // The key is the LID.
  // The next two maps are keyed by GUID.
  std::map<std::string_view, std::string_view> prefixes_;
  std::map<std::string_view, std::set<std::string_view>> ports_;
};

}  // namespace

absl::Status ReadIblinkinfo(const Source& source, TopologyDraft& draft) {
  return LinkInfoReader(source).Read(draft);
}

}  // namespace banyan::planning
