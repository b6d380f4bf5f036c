// Small facts about, and acts on, the process's surroundings.
#pragma once

#include <cstdio>
#include <string>

namespace banyan {

// It writes to standard output in one write, so that the lines of workers that share it do not mix.
inline void PrintLine(std::string line) {
  line += '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fflush(stdout);
}

}  // namespace banyan
