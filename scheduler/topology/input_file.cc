#include "scheduler/topology/input_file.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/status.h"
#include "base/text.h"

namespace banyan {

absl::StatusOr<std::string> ReadInputFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 16 * kKiB> buffer{};
  while (file) {
    file.read(buffer.data(), buffer.size());
    text.append(buffer.data(), file.gcount());
    if (text.size() > kMaxInputFileSize) {
      return Invalid(Printable(path), ": the file is larger than the limit of ",
                     FormatSize(kMaxInputFileSize));
    }
  }
  if (!file.eof()) {
    return Invalid(Printable(path),
                   ": cannot read the file: ", std::generic_category().message(errno));
  }
  return text;
}

}  // namespace banyan
