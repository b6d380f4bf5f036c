// One text as editors and shells save it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_replace.h"

namespace banyan::testing {

// `text` is ASCII.
inline std::vector<std::string> WaysToSave(std::string_view text) {
  const std::string crlf = absl::StrReplaceAll(text, {{"\n", "\r\n"}});
  std::string little;
  std::string big;
  for (const char letter : crlf) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  return {std::string(text),
          absl::StrReplaceAll(text, {{"\n", "\r"}}),
          absl::StrReplaceAll(text, {{" ", "\u00a0"}}),
          "\xef\xbb\xbf" + crlf,
          "\xff\xfe" + little,
          "\xfe\xff" + big,
          little,
          big};
}

}  // namespace banyan::testing
