// The output of ibnetdiscover has a line for each switch and adapter, and under it one for each
// cable. With -p it has a line for each port.
#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "planning/topology/import/formats.h"
#include "planning/topology/import/subnet.h"

namespace banyan::planning {
namespace {

// Returns the rate of the first word that has a form such as 4xHDR.
std::optional<Rate> RateIn(std::string_view text) {
  for (const std::string_view word : Words(text)) {
    const size_t speed = word.find('x') + 1;
    if (const std::optional<Rate> rate = LinkRate(word.substr(0, speed), word.substr(speed)))
      return rate;
  }
  return std::nullopt;
}

// `current` is the device whose ports are being listed.
absl::Status ReadLine(const Source& source, std::string_view line, size_t number,
                      std::string& current, Subnet& subnet) {
  const std::string_view body = line.substr(0, line.find('#'));
  const std::string_view comment = line.substr(body.size());
  const std::string id(Between(body, '"', '"'));
  const std::string word = absl::AsciiStrToLower(body.substr(0, body.find_first_of(" \t=")));
  if (word == "switch" || word == "ca" || word == "rt") {
    if (id.empty()) return source.Error(number, "expected the device's id in quotes");
    subnet.Add(current = id, {Between(comment, '"', '"'), true});
  } else if (body.starts_with('[')) {
    const std::string_view far_port = Between(body.substr(body.rfind('"') + 1), '[', ']');
    if (current.empty()) return source.Error(number, "a port comes before any Switch or Ca");
    if (id.empty() || far_port.empty())
      return source.Error(number, R"(expected a cable, such as [1] "S-0123456789abcdef"[2])");
    subnet.Add(id, {Between(comment, '"', '"')});
    subnet.Join({current, Between(body, '[', ']')}, {id, far_port},
                RateIn(comment.substr(comment.rfind('"') + 1)), number);
  } else if (!body.empty() && !word.ends_with("id") && !absl::StrContains(word, "chassis") &&
             word != "hostname:") {
    subnet.LeaveOut(number);
  }
  return absl::OkStatus();
}

// The words are a kind, a LID, a port's number and a GUID.
std::optional<Subnet::Port> PortIn(std::span<const std::string_view> words) {
  if (words.size() < 4 || !words[3].starts_with("0x")) return std::nullopt;
  const std::string_view prefix = words[0] == "SW"   ? "S-"
                                  : words[0] == "CA" ? "H-"
                                  : words[0] == "RT" ? "R-"
                                                     : "";
  if (prefix.empty()) return std::nullopt;
  return Subnet::Port{absl::StrCat(prefix, words[3].substr(2)), words[2]};
}

// Reads a line such as: CA 2 1 0x11 4x HDR - SW 1 7 0xa0 ( 'n1 mlx5_0' - 'leaf' )
absl::Status ReadPortLine(const Source& source, std::string_view line, size_t number,
                          Subnet& subnet) {
  const std::vector<std::string_view> words = Words(line.substr(0, line.find('\'')));
  const std::optional<Subnet::Port> near = PortIn(words);
  if (!near) {
    if (!line.empty() && !line.starts_with('#')) subnet.LeaveOut(number);
    return absl::OkStatus();
  }
  const auto dash = std::ranges::find(words, "-");
  // A port with no cable has one description and no dash.
  if (dash == words.end() && line.ends_with('\'')) return absl::OkStatus();
  const std::optional<Subnet::Port> far =
      dash == words.end() ? std::nullopt : PortIn({dash + 1, words.end()});
  const size_t open = line.find('\'');
  const size_t middle = line.find("' - '", open + 1);
  if (!far || middle == std::string_view::npos || line.rfind('\'') < middle + 5) {
    return source.Error(
        number, "expected a cable, such as CA 2 1 0x11 4x HDR - SW 1 7 0xa0 ( 'n1' - 'leaf' )");
  }
  subnet.Add(near->device, {line.substr(open + 1, middle - open - 1), true, near->number});
  subnet.Add(far->device,
             {line.substr(middle + 5, line.rfind('\'') - middle - 5), false, far->number});
  subnet.Join(*near, *far, LinkRate(words[4], words[5]), number);
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadIbnetdiscover(const Source& source, TopologyDraft& draft) {
  Subnet subnet;
  std::string current;
  size_t number = 0;
  for (const std::string_view line : absl::StrSplit(source.text, '\n')) {
    BANYAN_RETURN_IF_ERROR(
        ReadLine(source, absl::StripAsciiWhitespace(line), ++number, current, subnet));
  }
  return subnet.Fill(source, "ibnetdiscover", draft);
}

absl::Status ReadIbnetdiscoverPorts(const Source& source, TopologyDraft& draft) {
  Subnet subnet;
  size_t number = 0;
  for (const std::string_view line : absl::StrSplit(source.text, '\n'))
    BANYAN_RETURN_IF_ERROR(
        ReadPortLine(source, absl::StripAsciiWhitespace(line), ++number, subnet));
  return subnet.Fill(source, "ibnetdiscover -p", draft);
}

}  // namespace banyan::planning
