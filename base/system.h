// Small helpers for the process's environment.
#pragma once

#include <cstdio>
#include <string>

namespace banyan {

// Writes to standard output in one write, so that the lines of workers that share it do not mix.
inline void PrintLine(std::string line) {
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fflush(stdout);
}

}  // namespace banyan
