// Iproute runs iproute2's programs on a script, in the caller's network namespace. The calling
// process must have one thread.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace banyan::lab {

class Iproute {
 public:
  // Looks on PATH, and in the sbin folders that an ordinary user's PATH leaves out.
  static absl::StatusOr<Iproute> Find();

  absl::Status Ip(std::string_view script) const { return Run(ip_, script); }
  absl::Status Tc(std::string_view script) const { return Run(tc_, script); }

 private:
  Iproute() = default;

  static absl::Status Run(const std::string& program, std::string_view script);

  std::string ip_;
  std::string tc_;
};

}  // namespace banyan::lab
