#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>

#include "absl/status/status.h"

namespace banyan::cli {

using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::json;

inline std::string Write(const std::string& name, const std::string& text) {
  const char* folder = std::getenv("TEST_TMPDIR");
  REQUIRE(folder != nullptr);
  std::string path = std::string(folder == nullptr ? "" : folder) + "/" + name;
  std::ofstream(path) << text;
  return path;
}

template <typename Options>
std::string Output(absl::Status (*run)(const Options&, std::ostream&), const Options& options) {
  std::ostringstream out;
  const absl::Status status = run(options, out);
  REQUIRE(status == absl::OkStatus());
  return out.str();
}

}  // namespace banyan::cli
