#include "cli/fabric/requests.h"

// The macro makes every JSON value record where it stands in the text.
#define JSON_DIAGNOSTIC_POSITIONS 1

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/input_file.h"

namespace banyan::cli {
namespace {

using Json = nlohmann::json;

// Returns the hosts in order, each once.
absl::StatusOr<std::vector<planning::NodeId>> Hosts(const planning::Topology& topology,
                                                    const std::vector<std::string>& hostlists) {
  std::vector<planning::NodeId> hosts;
  std::set<planning::NodeId> seen;
  for (const std::string& hostlist : hostlists) {
    BANYAN_ASSIGN_OR_RETURN(const auto named, topology.ResolveHosts(hostlist));
    for (const planning::NodeId host : named) {
      if (seen.insert(host).second) hosts.push_back(host);
    }
  }
  return hosts;
}

absl::Status ReadHostlists(std::string_view key, const Json& value,
                           std::vector<std::string>& hostlists) {
  // Iterating over a value that is no list yields the value itself.
  for (const Json& item : value) {
    if (value.is_object() || !item.is_string()) {
      return Invalid("'", key,
                     "' must be a host's name or a hostlist in quotes, or a list of those");
    }
    hostlists.push_back(item.get<std::string>());
  }
  return absl::OkStatus();
}

absl::Status ReadQuantity(std::string_view key, const Json& value, std::string& text) {
  if (value.is_null()) return absl::OkStatus();
  if (value.is_number() || value.is_string()) {
    text = value.is_string() ? value.get<std::string>() : value.dump();
  }
  if (text.empty()) return Invalid("'", key, "' must be text, such as \"10Gbps\" or \"16MiB\"");
  return absl::OkStatus();
}

constexpr auto kKeys =
    std::to_array<std::string_view>({"source", "receivers", "rate", "size", "upward"});

absl::Status ReadEntry(std::string_view written, const Json& value, RequestText& text) {
  BANYAN_ASSIGN_OR_RETURN(const std::string_view key,
                          planning::MatchKey(written, kKeys, "a request"));
  if (key == "source" || key == "receivers")
    return ReadHostlists(key, value, key == "source" ? text.sources : text.receivers);
  if (key != "upward") return ReadQuantity(key, value, key == "rate" ? text.rate : text.size);
  if (!value.is_boolean()) return Invalid("'upward' must be true or false");
  text.upward = value.get<bool>();
  return absl::OkStatus();
}

// On an error, `offset` is where the value at fault starts.
absl::StatusOr<planning::Demand> ReadRequest(const planning::Topology& topology,
                                             const Json& request, size_t& offset) {
  offset = request.start_pos();
  if (!request.is_object())
    return Invalid("a request is an object with the keys ", absl::StrJoin(kKeys, ", "));
  RequestText text;
  for (auto entry = request.begin(); entry != request.end(); ++entry) {
    if (absl::Status status = ReadEntry(entry.key(), *entry, text); !status.ok()) {
      offset = entry->start_pos();
      return status;
    }
  }
  return ParseRequest(topology, text);
}

absl::StatusOr<Json> ParseJson(const std::string& text, std::string_view file) {
  // The library would keep the last of two equal keys without a word.
  std::vector<std::set<std::string>> open_objects;
  absl::Status repeated;
  std::istringstream stream(text);
  const auto line = [&] { return planning::LineAt(text, static_cast<size_t>(stream.tellg())); };
  const auto watch = [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    // The library takes quadratic time over a list whose items a callback keeps.
    if (event != Json::parse_event_t::key)
      return event == Json::parse_event_t::object_start ||
             event == Json::parse_event_t::array_start;
    if (!repeated.ok()) return true;
    const auto key = parsed.get<std::string>();
    if (!open_objects.back().insert(absl::AsciiStrToLower(key)).second)
      repeated = planning::ErrorAt(file, line(), "a request has the key " + Quoted(key) + " twice");
    return true;
  };
  try {
    std::ignore = Json::parse(stream, watch);
    if (!repeated.ok()) return repeated;
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    const std::string_view what = error.what();
    return planning::ErrorAt(
        file, planning::LineAt(text, std::max<size_t>(error.byte, 1) - 1),
        "this is not valid JSON:" + Printable(what.substr(what.find(':') + 1, 300)));
  } catch (const Json::out_of_range&) {
    return planning::ErrorAt(file, line(), "a number is too large");
  }
}

}  // namespace

absl::StatusOr<planning::Demand> ParseRequest(const planning::Topology& topology,
                                              const RequestText& text) {
  planning::Demand demand{.upward = text.upward};
  BANYAN_ASSIGN_OR_RETURN(demand.sources, Hosts(topology, text.sources));
  BANYAN_ASSIGN_OR_RETURN(const std::vector<planning::NodeId> receivers,
                          Hosts(topology, text.receivers));
  if (demand.sources.empty()) return Invalid("the request has no source");
  if (receivers.empty()) return Invalid("the request has no receivers");
  if (receivers.size() == 1 && receivers == demand.sources) {
    return Invalid("the only receiver is the source itself, so there is nothing to plan");
  }
  for (const planning::NodeId node : receivers) demand.receivers.push_back({.node = node});
  if (!text.rate.empty()) {
    BANYAN_ASSIGN_OR_RETURN(demand.rate, ParseRate(text.rate));
  }
  if (!text.size.empty()) {
    BANYAN_ASSIGN_OR_RETURN(demand.payload_bytes, ParseSize(text.size));
    if (demand.payload_bytes == 0) return Invalid("the size must be at least 1 byte");
  }
  return demand;
}

absl::StatusOr<std::vector<planning::Demand>> ParseRequestFile(const planning::Topology& topology,
                                                               std::string_view text,
                                                               std::string_view file_name) {
  BANYAN_ASSIGN_OR_RETURN(const std::string decoded, planning::DecodeText(text, file_name));
  BANYAN_ASSIGN_OR_RETURN(const Json document, ParseJson(decoded, file_name));
  if (!document.is_array()) {
    return planning::ErrorAt(
        file_name, 1,
        "expected a list of requests, such as "
        R"([{"source": "ps0", "receivers": ["gpu00", "gpu05"], "rate": "10Gbps"}])");
  }
  std::vector<planning::Demand> demands;
  for (const Json& request : document) {
    size_t offset = 0;
    absl::StatusOr<planning::Demand> demand = ReadRequest(topology, request, offset);
    if (!demand.ok()) {
      return planning::ErrorAt(
          file_name, planning::LineAt(decoded, offset),
          absl::StrCat("request ", demands.size() + 1, ": ", demand.status().message()));
    }
    demands.push_back(*std::move(demand));
  }
  return demands;
}

}  // namespace banyan::cli
