#include "cli/fabric/requests.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "scheduler/topology/hostlist.h"

namespace banyan {
namespace {

using Json = nlohmann::json;

// In order, each once.
absl::StatusOr<std::vector<NodeId>> Hosts(const Topology& topology,
                                          const std::vector<std::string>& hostlists) {
  std::vector<NodeId> hosts;
  std::set<NodeId> seen;
  for (const std::string& hostlist : hostlists) {
    BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandHostlist(hostlist));
    for (const std::string& name : names) {
      BANYAN_ASSIGN_OR_RETURN(const NodeId host, topology.ResolveHost(name));
      if (seen.insert(host).second) hosts.push_back(host);
    }
  }
  return hosts;
}

absl::Status ReadHostlists(const std::string& key, const Json& value,
                           std::vector<std::string>& hostlists) {
  // Iterating over a value that is no list yields the value itself.
  for (const Json& item : value) {
    if (value.is_object() || !item.is_string()) {
      return Invalid("'", key, "' must be a host's name, a hostlist, or a list of those");
    }
    hostlists.push_back(item.get<std::string>());
  }
  return absl::OkStatus();
}

absl::Status ReadQuantity(const std::string& key, const Json& value, std::string& text) {
  if (value.is_null()) return absl::OkStatus();
  if (value.is_number() || value.is_string()) {
    text = value.is_string() ? value.get<std::string>() : value.dump();
  }
  if (text.empty()) return Invalid("'", key, "' must be text, such as \"10Gbps\" or \"16MiB\"");
  return absl::OkStatus();
}

absl::StatusOr<Demand> ReadRequest(const Topology& topology, const Json& request) {
  constexpr std::string_view kKeys = "source, receivers, rate, size, upward";
  if (!request.is_object()) return Invalid("a request is an object with the keys ", kKeys);
  RequestText text;
  for (auto entry = request.begin(); entry != request.end(); ++entry) {
    const std::string& key = entry.key();
    if (key == "source" || key == "receivers") {
      BANYAN_RETURN_IF_ERROR(
          ReadHostlists(key, *entry, key == "source" ? text.sources : text.receivers));
    } else if (key == "rate" || key == "size") {
      BANYAN_RETURN_IF_ERROR(ReadQuantity(key, *entry, key == "rate" ? text.rate : text.size));
    } else if (key == "upward") {
      if (!entry->is_boolean()) return Invalid("'upward' must be true or false");
      text.upward = entry->get<bool>();
    } else {
      return Invalid("unknown key ", Quoted(key), "; a request has the keys ", kKeys);
    }
  }
  return ParseRequest(topology, text);
}

absl::StatusOr<Json> ParseJson(std::string_view text, const std::string& file) {
  // The library would keep the last of two equal keys without a word.
  std::vector<std::set<std::string>> open_objects;
  std::optional<std::string> repeated;
  const auto watch = [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key &&
        !open_objects.back().insert(parsed.get<std::string>()).second) {
      repeated = parsed.get<std::string>();
    }
    return true;
  };
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return Invalid(file, ":1: the file is UTF-16; save it as UTF-8");
  }
  try {
    Json document = Json::parse(text, watch);
    if (repeated) return Invalid(file, ": a request has the key ", Quoted(*repeated), " twice");
    return document;
  } catch (const Json::parse_error& error) {
    const std::string_view before = text.substr(0, std::max<size_t>(error.byte, 1) - 1);
    const std::string_view what = error.what();
    return Invalid(file, ":", std::ranges::count(before, '\n') + 1,
                   ": this is not valid JSON:", Printable(what.substr(what.find(':') + 1, 300)));
  } catch (const Json::out_of_range&) {
    return Invalid(file, ": a number is too large");
  }
}

}  // namespace

absl::StatusOr<Demand> ParseRequest(const Topology& topology, const RequestText& text) {
  Demand demand{.upward = text.upward};
  BANYAN_ASSIGN_OR_RETURN(demand.sources, Hosts(topology, text.sources));
  BANYAN_ASSIGN_OR_RETURN(const std::vector<NodeId> receivers, Hosts(topology, text.receivers));
  if (demand.sources.empty()) return Invalid("the request has no source");
  if (receivers.empty()) return Invalid("the request has no receivers");
  if (receivers.size() == 1 && receivers == demand.sources) {
    return Invalid("the only receiver is the source itself, so there is nothing to plan");
  }
  for (const NodeId node : receivers) demand.receivers.push_back({.node = node});
  if (!text.rate.empty()) {
    BANYAN_ASSIGN_OR_RETURN(demand.rate, ParseRate(text.rate));
  }
  if (!text.size.empty()) {
    BANYAN_ASSIGN_OR_RETURN(demand.payload_bytes, ParseSize(text.size));
    if (demand.payload_bytes == 0) return Invalid("the size must be at least 1 byte");
  }
  return demand;
}

absl::StatusOr<std::vector<Demand>> ParseRequestFile(const Topology& topology,
                                                     std::string_view text,
                                                     std::string_view file_name) {
  const std::string file = Printable(file_name);
  BANYAN_ASSIGN_OR_RETURN(const Json document, ParseJson(text, file));
  if (!document.is_array()) {
    return Invalid(file, ": expected a list of requests, such as ",
                   R"([{"source": "ps0", "receivers": ["gpu00", "gpu05"], "rate": "10Gbps"}])");
  }
  std::vector<Demand> demands;
  for (const Json& request : document) {
    absl::StatusOr<Demand> demand = ReadRequest(topology, request);
    if (!demand.ok()) {
      return WithContext(demand.status(), absl::StrCat(file, ": request ", demands.size() + 1));
    }
    demands.push_back(*std::move(demand));
  }
  return demands;
}

}  // namespace banyan
