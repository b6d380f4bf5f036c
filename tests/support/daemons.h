// A scheduler process with relays, shards and benchmark workers beside it.
#pragma once

#include <deque>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "tests/support/process.h"

namespace banyan::testing {

// Two spines over four leaves, with hosts w0 to w7 and ps0 to ps2, at 100 Gbit/s.
std::string SpineLeafFile();
Arguments AllSwitches();

// Whether a benchmark worker reports this many more rounds, all of them right.
bool GoesOn(const Process& worker, int rounds = 3);

// The reports that it has printed so far.
std::vector<nlohmann::json> RoundsOf(const Process& worker);

class Daemons {
 public:
  // Starts a scheduler on a free port. Every process gets `variables`.
  explicit Daemons(const Arguments& scheduler_flags = {}, Variables variables = {});
  // Prints every process's log if a failure is ending the test.
  ~Daemons();

  // `banyan ARGUMENTS`, pointed at this scheduler.
  Process& Start(const Arguments& arguments, const Variables& variables = {});
  // Returns when they have registered.
  void StartRelays(const Arguments& nodes);
  Process& StartShard(const std::string& node, const Arguments& flags = {});
  // Prints JSON, on node w<rank>. The size is 64KiB unless `flags` give one.
  Process& StartBench(int rank, int workers, const Arguments& flags = {});

  // Kills it, and starts another at its address.
  void RestartScheduler();

  nlohmann::json Status();
  // Whether the first job comes to run with one standby, which then has its copy.
  bool AwaitStandby();
  // Whether no job runs, no link is booked, and no relay has a stream, a connection or a buffer.
  bool HoldsNothing();

  const std::string& address() const { return address_; }
  Process& scheduler() { return *scheduler_; }
  Process& last() { return processes_.back(); }

 private:
  const Arguments scheduler_flags_;
  Variables variables_;
  Process* scheduler_ = nullptr;
  std::string address_;
  std::deque<Process> processes_;
};

}  // namespace banyan::testing
