// Small helpers for the process's environment.
#pragma once

#include <sched.h>

#include <cstdio>
#include <string>

namespace banyan {

// Writes to standard output in one write, so that the lines of workers that share it do not mix.
inline void PrintLine(std::string line) {
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fflush(stdout);
}

// Returns how many cores this thread may run on. The kernel refuses to say only on a machine with
// more cores than a set can hold.
inline int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

}  // namespace banyan
