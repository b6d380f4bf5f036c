// A Subnet is an InfiniBand subnet as its diagnostic tools describe it: devices that say what they
// are in free text, and cables that are listed at both their ends.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "planning/topology/import/formats.h"

namespace banyan::planning {

// Returns empty text if `open` is missing.
std::string_view Between(std::string_view text, char open, char close);

// Returns the data rate of `width` lanes, such as "4x", at a speed such as "HDR" or "53.125".
std::optional<Rate> LinkRate(std::string_view width, std::string_view speed);

class Subnet {
 public:
  // An id is "S-", "H-" or "R-" for a switch, an adapter or a router, and then a GUID.
  struct Port {
    std::string device;
    std::string_view number;

    auto operator<=>(const Port&) const = default;
  };
  struct Device {
    std::string_view description;
    bool listed = false;  // The device has lines of its own.
    // Some tools show each port of an adapter under its own GUID, and this is then its number.
    std::string_view port;
  };

  void Add(const std::string& id, const Device& device);
  void Join(const Port& a, const Port& b, std::optional<Rate> rate, size_t line);
  void LeaveOut(size_t line) { strays_.push_back(line); }

  absl::Status Fill(const Source& source, std::string_view tool, TopologyDraft& draft) const;

 private:
  struct Cable {
    std::optional<Rate> rate;
    size_t line;
  };

  absl::flat_hash_map<std::string_view, std::string> HostNames() const;
  absl::flat_hash_map<std::string_view, NodeId> Name(TopologyDraft& draft) const;

  std::map<std::string, Device> devices_;  // The key is the device's id.
  std::map<std::pair<Port, Port>, Cable> cables_;
  std::vector<size_t> strays_;
};

}  // namespace banyan::planning
