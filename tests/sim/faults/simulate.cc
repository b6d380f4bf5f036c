// Runs a range of seeds, and with a single one prints its log. tools/simulate calls it.
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "tests/sim/faults/fault_scenario.h"

namespace {

std::string& LastWords() {
  static std::string words;
  return words;
}

void OnCrash(int signal) {
  _exit(write(STDOUT_FILENO, LastWords().data(), LastWords().size()) > 0
            ? 128 + signal
            : 1);  // NOLINT: it allocates nothing.
}

}  // namespace

int main(int argc, char** argv) {
  uint64_t first = 0;
  uint64_t count = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &first) || !absl::SimpleAtoi(argv[2], &count)) {
    std::cerr << "usage: simulate FIRST_SEED COUNT\n";
    return 2;
  }
  for (const int signal : {SIGABRT, SIGSEGV}) std::signal(signal, OnCrash);
  const auto print = [](std::string_view line) { std::cout << line << '\n' << std::flush; };
  banyan::sim::Verdict all;
  std::map<std::string, uint64_t> first_seen;
  uint64_t failures = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    LastWords() = absl::StrFormat("seed %d crashed\n", seed);
    const banyan::sim::Verdict verdict = count == 1 ? banyan::sim::RunFaultScenario(seed, print)
                                                    : banyan::sim::RunFaultScenario(seed);
    for (const auto& [fault, times] : verdict.faults) all.faults[fault] += times;
    for (const auto& [event, times] : verdict.seen) {
      all.seen[event] += times;
      first_seen.try_emplace(event, seed);
    }
    all.rounds += verdict.rounds;
    all.fingerprint ^= verdict.fingerprint;
    if (verdict.problem.empty()) continue;
    ++failures;
    print(absl::StrFormat("seed %d failed: %s", seed, verdict.problem));
  }
  for (const auto& [fault, times] : all.faults) print(absl::StrFormat("%8d  %s", times, fault));
  for (const auto& [event, times] : all.seen)
    print(absl::StrFormat("%8d  seen: %s, first with seed %d", times, event, first_seen[event]));
  print(absl::StrFormat("seeds %d to %d: %d rounds, %d failed, fingerprint %016x", first,
                        first + count - 1, all.rounds, failures, all.fingerprint));
  return failures == 0 ? 0 : 1;
}
