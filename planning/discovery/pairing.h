// A Pairing chooses who probes whom in one step, so that no host sends or receives too many probes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "planning/discovery/probes.h"

namespace banyan::planning {

// A SeededOrder gives the same shuffles for a seed in every build.
class SeededOrder {
 public:
  explicit SeededOrder(uint64_t seed) : seed_(seed) {}

  // Returns the numbers below `count`, shuffled.
  std::vector<uint32_t> Of(size_t count);
  void Shuffle(std::span<uint32_t> values);

 private:
  uint64_t seed_;
  uint64_t drawn_ = 0;
};

class Pairing {
 public:
  using Wanted = absl::FunctionRef<bool(uint32_t group, uint32_t other)>;

  // Each host may send `degree` probes, and receive as many.
  Pairing(std::vector<std::vector<uint32_t>> groups, uint32_t degree, SeededOrder& order);

  // Add and AddBetween return whether the hosts had room for the probe.
  bool Add(uint32_t from, uint32_t to);
  bool AddBetween(uint32_t group, uint32_t other);
  // Adds one probe for each pair of groups that is wanted, as far as there is room. The effort is
  // linear in the hosts, so among very many groups it looks at a sample.
  void AddWanted(Wanted wanted);
  // Makes every host that sends nothing yet send to another group, where one has room.
  void AddLoad();

  size_t size() const { return probes_.size(); }
  std::vector<Probe> Take() && { return std::move(probes_); }

 private:
  bool AddOneWay(uint32_t group, uint32_t other);

  const uint32_t degree_;
  SeededOrder& order_;
  // For each group, the next two lists hold the hosts that may have room.
  std::vector<std::vector<uint32_t>> senders_;
  std::vector<std::vector<uint32_t>> receivers_;
  std::vector<uint32_t> group_of_;
  std::vector<uint32_t> sent_;
  std::vector<uint32_t> received_;
  std::vector<Probe> probes_;
};

}  // namespace banyan::planning
