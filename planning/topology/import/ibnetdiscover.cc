// The output of ibnetdiscover: a line for each switch and adapter, and under it one for each cable.
#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/import/formats.h"

namespace banyan::planning {
namespace {

// What one lane carries after line coding, in Gbit/s.
constexpr auto kLanes = std::to_array<std::pair<std::string_view, double>>({{"SDR", 2},
                                                                            {"DDR", 4},
                                                                            {"QDR", 8},
                                                                            {"FDR10", 10},
                                                                            {"FDR", 13.64},
                                                                            {"EDR", 25},
                                                                            {"HDR", 50},
                                                                            {"NDR", 100},
                                                                            {"XDR", 200}});

// It is empty where `open` is missing.
std::string_view Between(std::string_view text, char open, char close) {
  const size_t start = text.find(open);
  if (start == std::string_view::npos) return {};
  return text.substr(start + 1, text.find(close, start + 1) - start - 1);
}

// Such as 4xHDR.
std::optional<Rate> RateIn(std::string_view text) {
  for (const std::string_view word : absl::StrSplit(text, absl::ByAnyChar(" \t"))) {
    const auto [count, kind] =
        std::pair<std::string_view, std::string_view>(absl::StrSplit(word, 'x'));
    const auto* const lane = std::ranges::find(kLanes, kind, [](auto each) { return each.first; });
    if (uint32_t lanes = 0; lane != kLanes.end() && absl::SimpleAtoi(count, &lanes) && lanes > 0)
      return Rate::Gbps(lanes * lane->second);
  }
  return std::nullopt;
}

// "gpu07 mlx5_0" names its host. The firmware's own text names none.
std::string_view HostIn(std::string_view description) {
  const std::string_view name = description.substr(0, description.find(' '));
  const std::string lower = absl::AsciiStrToLower(description);
  constexpr auto kNoNames = std::to_array<std::string_view>(
      {"localhost", "(none)", "hca-1", "qlogic", "intel", "nvidia", "mellanox"});
  const std::string_view first = std::string_view(lower).substr(0, lower.find_first_of(" ."));
  const bool unset = std::ranges::count(kNoNames, first) > 0 || first.starts_with("mlx5_") ||
                     absl::StrContains(lower, "mellanox technologies") ||
                     absl::StrContains(lower, "connectx");
  return unset ? "" : name;
}

// A managed switch is "MF0;NAME:MODEL/U1", with a slot before the chip in a chassis.
std::string SwitchIn(std::string_view description) {
  if (!absl::StrContains(description, ';'))
    return std::string(absl::StrContains(description, ' ') ? "" : description);
  const std::vector<std::string_view> parts = absl::StrSplit(description, '/');
  const std::string_view name = Between(parts.front(), ';', ':');
  return parts.size() > 2 ? absl::StrCat(name, "-", parts[1]) : std::string(name);
}

class Reader {
 public:
  Reader(const Source& source, TopologyDraft& draft) : source_(source), draft_(draft) {}

  absl::Status Read() {
    size_t number = 0;
    for (const std::string_view line : absl::StrSplit(source_.text, '\n'))
      BANYAN_RETURN_IF_ERROR(ReadLine(absl::StripAsciiWhitespace(line), ++number));
    draft_.Note(
        "read the output of ibnetdiscover; its rates are those of data, so 4xQDR is 32 Gbit/s");
    if (!strays_.empty()) {
      draft_.Note(absl::StrCat("left out ", Counted(strays_.size(), "line"),
                               " that ibnetdiscover does not write, from line ", strays_.front()));
    }
    const absl::flat_hash_map<std::string_view, NodeId> nodes = Name();
    for (const auto& [ends, cable] : cables_) {
      const auto a = nodes.find(ends.first.first);
      const auto b = nodes.find(ends.second.first);
      if (a == nodes.end() || b == nodes.end() || a->second == b->second) continue;
      if (const absl::Status status = draft_.Join(a->second, b->second, cable.rate); !status.ok())
        return source_.Error(cable.line, status.message());
    }
    return absl::OkStatus();
  }

 private:
  struct Device {
    std::string_view description;
    bool listed = false;  // It has a line of its own.
  };
  using Port = std::pair<std::string_view, std::string_view>;  // A device's id, and a number.
  struct Cable {
    std::optional<Rate> rate;
    size_t line;
  };

  absl::Status ReadLine(std::string_view line, size_t number) {
    const std::string_view body = line.substr(0, line.find('#'));
    const std::string_view comment = line.substr(body.size());
    const std::string_view id = Between(body, '"', '"');
    const std::string word = absl::AsciiStrToLower(body.substr(0, body.find_first_of(" \t=")));
    if (word == "switch" || word == "ca" || word == "rt") {
      if (id.empty()) return source_.Error(number, "expected the device's id in quotes");
      devices_[current_ = id] = {Between(comment, '"', '"'), true};
    } else if (body.starts_with('[')) {
      const std::string_view far_port = Between(body.substr(body.rfind('"') + 1), '[', ']');
      if (current_.empty()) return source_.Error(number, "a port comes before any Switch or Ca");
      if (id.empty() || far_port.empty())
        return source_.Error(number, R"(expected a cable, such as [1] "S-0123456789abcdef"[2])");
      devices_.try_emplace(id, Between(comment, '"', '"'));
      // Each is listed at both its ends.
      Cable& cable =
          cables_[std::minmax({Port(current_, Between(body, '[', ']')), Port(id, far_port)})];
      if (!cable.rate) cable = {RateIn(comment.substr(comment.rfind('"') + 1)), number};
    } else if (!body.empty() && !word.ends_with("id") && !absl::StrContains(word, "chassis") &&
               word != "hostname:") {
      strays_.push_back(number);
    }
    return absl::OkStatus();
  }

  // Returns the names by id. A host has one mlx5_0, so two that both say "ubuntu mlx5_0" were never
  // given names.
  absl::flat_hash_map<std::string_view, std::string> HostNames() const {
    absl::flat_hash_map<std::string_view, int> uses;
    absl::flat_hash_map<std::string, std::string_view> spellings;
    for (const auto& [id, device] : devices_) {
      ++uses[device.description];
      const std::string_view name = HostIn(device.description);
      spellings.try_emplace(absl::AsciiStrToLower(name), name);
    }
    absl::flat_hash_map<std::string_view, std::string> names;
    for (const auto& [id, device] : devices_) {
      const std::string name = absl::AsciiStrToLower(HostIn(device.description));
      if (name.empty() || (uses[device.description] > 1 && name.size() < device.description.size()))
        continue;
      const std::string short_name = name.substr(0, name.find('.'));
      names[id] =
          spellings[!short_name.empty() && spellings.contains(short_name) ? short_name : name];
    }
    return names;
  }

  absl::flat_hash_map<std::string_view, NodeId> Name() {
    absl::flat_hash_map<std::string, int> switch_names;
    for (const auto& [id, device] : devices_) {
      if (absl::StartsWithIgnoreCase(id, "S-")) ++switch_names[SwitchIn(device.description)];
    }
    const absl::flat_hash_map<std::string_view, std::string> hosts = HostNames();
    absl::flat_hash_map<std::string_view, NodeId> nodes;
    std::vector<std::string> unnamed;
    std::vector<std::string> no_hosts;
    std::vector<std::string> unlisted;
    for (const auto& [id, device] : devices_) {
      if (!device.listed) unlisted.emplace_back(id);
      if (absl::StartsWithIgnoreCase(id, "S-")) {
        const std::string name = SwitchIn(device.description);
        nodes[id] =
            draft_.Switch(!name.empty() && switch_names[name] == 1 ? name : std::string(id));
      } else if (absl::StartsWithIgnoreCase(id, "R-") ||
                 absl::StrContainsIgnoreCase(device.description, "aggregation node")) {
        no_hosts.emplace_back(id);
      } else {
        const auto name = hosts.find(id);
        if (name == hosts.end()) unnamed.emplace_back(id);
        nodes[id] = draft_.Host(name == hosts.end() ? id : name->second);
      }
    }
    draft_.Note("left out routers and switches' aggregation nodes", "device", std::move(no_hosts));
    draft_.Note(
        "named hosts by their GUIDs, since their adapters give no host name, or the same as others",
        "adapter", std::move(unnamed));
    draft_.Note("the file may be cut short: cables lead to devices that it does not list", "device",
                std::move(unlisted));
    return nodes;
  }

  const Source& source_;
  TopologyDraft& draft_;
  std::string_view current_;
  std::map<std::string_view, Device> devices_;  // It is keyed by id.
  std::map<std::pair<Port, Port>, Cable> cables_;
  std::vector<size_t> strays_;
};

}  // namespace

absl::Status ReadIbnetdiscover(const Source& source, TopologyDraft& draft) {
  return Reader(source, draft).Read();
}

}  // namespace banyan::planning
