#include "base/text.h"

#include <simdutf.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace banyan {
namespace {

std::string& LogName() {
  static absl::NoDestructor<std::string> name("banyan");
  return *name;
}

// Returns the length of the control character at the front of valid UTF-8, or 0.
size_t ControlLength(std::string_view text) {
  if (absl::ascii_iscntrl(text.front())) return 1;
  return text.front() == '\xc2' && text[1] < '\xa0' ? 2 : 0;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  const auto escape = [&](size_t bytes) {
    for (const unsigned char byte : text.substr(0, bytes))
      absl::StrAppendFormat(&result, "\\x%02x", byte);
    text.remove_prefix(bytes);
  };
  while (!text.empty()) {
    const size_t invalid_tail =
        text.size() - simdutf::validate_utf8_with_errors(text.data(), text.size()).count;
    while (text.size() > invalid_tail) {
      if (const size_t length = ControlLength(text); length > 0) {
        escape(length);
      } else {
        result += text.front();
        text.remove_prefix(1);
      }
    }
    escape(std::min<size_t>(invalid_tail, 1));
  }
  return result;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxQuoted = 200;
  return absl::StrCat("'", Printable(text.substr(0, kMaxQuoted)),
                      text.size() > kMaxQuoted ? "..." : "", "'");
}

std::string Counted(uint64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

void SetLogName(std::string name) { LogName() = std::move(name); }

void Log(std::string_view message) {
  const std::string line =
      absl::StrCat(absl::FormatTime("%H:%M:%E3S ", absl::Now(), absl::LocalTimeZone()),
                   Printable(LogName()), ": ", Printable(message), "\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace banyan
