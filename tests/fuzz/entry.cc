// libFuzzer's way into a target.
#include <cstdint>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/target.h"

// Puts the seeds in the corpus, where that is the last argument.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : banyan::fuzz::Seeds())
    std::ofstream(corpus / ("seed" + std::to_string(number++))) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  banyan::fuzz::Feed({reinterpret_cast<const char*>(data), size});
  return 0;
}
