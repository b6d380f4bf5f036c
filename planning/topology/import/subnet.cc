#include "planning/topology/import/subnet.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace banyan::planning {
namespace {

// Both rates are those of one lane, in Gbit/s. Line coding takes the difference.
struct Speed {
  std::string_view name;
  double signal;
  double data;
};
constexpr auto kSpeeds = std::to_array<Speed>({{"SDR", 2.5, 2},
                                               {"DDR", 5, 4},
                                               {"QDR", 10, 8},
                                               {"FDR10", 10.3125, 10},
                                               {"FDR", 14.0625, 13.64},
                                               {"EDR", 25.78125, 25},
                                               {"HDR", 53.125, 50},
                                               {"NDR", 106.25, 100},
                                               {"XDR", 212.5, 200}});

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

}  // namespace

std::string_view Between(std::string_view text, char open, char close) {
  const size_t start = text.find(open);
  if (start == std::string_view::npos) return {};
  return text.substr(start + 1, text.find(close, start + 1) - start - 1);
}

std::optional<Rate> LinkRate(std::string_view width, std::string_view speed) {
  uint32_t lanes = 0;
  if (!absl::EndsWithIgnoreCase(width, "x") ||
      !absl::SimpleAtoi(width.substr(0, width.size() - 1), &lanes) || lanes == 0)
    return std::nullopt;
  double signal = 0;
  const bool numeric = absl::SimpleAtod(speed, &signal);
  for (const Speed& known : kSpeeds) {
    if (numeric ? std::abs(signal - known.signal) < 0.1 : speed == known.name)
      return Rate::Gbps(lanes * known.data);
  }
  return std::nullopt;
}

void Subnet::Add(const std::string& id, const Device& device) {
  if (const auto [entry, added] = devices_.try_emplace(id, device); device.listed)
    entry->second = device;
}

void Subnet::Join(const Port& a, const Port& b, std::optional<Rate> rate, size_t line) {
  if (Cable& cable = cables_[std::minmax(a, b)]; !cable.rate) cable = {rate, line};
}

absl::Status Subnet::Fill(const Source& source, std::string_view tool, TopologyDraft& draft) const {
  draft.Note(absl::StrCat("read the output of ", tool,
                          "; its rates are those of data, so 4xQDR is 32 Gbit/s"));
  if (!strays_.empty()) {
    draft.Note(absl::StrCat("left out ", Counted(strays_.size(), "line"), " that ", tool,
                            " does not write, from line ", strays_.front()));
  }
  const absl::flat_hash_map<std::string_view, NodeId> nodes = Name(draft);
  for (const auto& [ends, cable] : cables_) {
    const auto a = nodes.find(ends.first.device);
    const auto b = nodes.find(ends.second.device);
    if (a == nodes.end() || b == nodes.end() || a->second == b->second) continue;
    if (const absl::Status status = draft.Join(a->second, b->second, cable.rate); !status.ok())
      return source.Error(cable.line, status.message());
  }
  return absl::OkStatus();
}

// Returns the names by id. A host has one mlx5_0, so two that both say "ubuntu mlx5_0" were never
// given names.
absl::flat_hash_map<std::string_view, std::string> Subnet::HostNames() const {
  absl::flat_hash_map<std::pair<std::string_view, std::string_view>, int> uses;
  absl::flat_hash_map<std::string, std::string_view> spellings;
  for (const auto& [id, device] : devices_) {
    ++uses[{device.description, device.port}];
    const std::string_view name = HostIn(device.description);
    spellings.try_emplace(absl::AsciiStrToLower(name), name);
  }
  absl::flat_hash_map<std::string_view, std::string> names;
  for (const auto& [id, device] : devices_) {
    const std::string name = absl::AsciiStrToLower(HostIn(device.description));
    if (name.empty() ||
        (uses[{device.description, device.port}] > 1 && name.size() < device.description.size()))
      continue;
    const std::string short_name = name.substr(0, name.find('.'));
    names[id] =
        spellings[!short_name.empty() && spellings.contains(short_name) ? short_name : name];
  }
  return names;
}

absl::flat_hash_map<std::string_view, NodeId> Subnet::Name(TopologyDraft& draft) const {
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
      nodes[id] = draft.Switch(!name.empty() && switch_names[name] == 1 ? name : id);
    } else if (absl::StartsWithIgnoreCase(id, "R-") ||
               absl::StrContainsIgnoreCase(device.description, "aggregation node")) {
      no_hosts.emplace_back(id);
    } else {
      const auto name = hosts.find(id);
      if (name == hosts.end()) unnamed.emplace_back(id);
      nodes[id] = draft.Host(name == hosts.end() ? id : name->second);
    }
  }
  draft.Note("left out routers and switches' aggregation nodes", "device", std::move(no_hosts));
  draft.Note(
      "named hosts by their GUIDs, since their adapters give no host name, or the same as others",
      "adapter", std::move(unnamed));
  draft.Note("the file may be cut short: cables lead to devices that it does not list", "device",
             std::move(unlisted));
  return nodes;
}

}  // namespace banyan::planning
