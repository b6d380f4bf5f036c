// The scheduler's page and the pictures of `banyan plan` share these colours and this escaping.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "absl/strings/str_replace.h"
#include "base/text.h"

namespace banyan::scheduler {

inline constexpr std::string_view kInk = "#1f2933";
inline constexpr std::string_view kIdle = "#d5dae0";
inline constexpr std::string_view kTreeColour = "#0b6e99";

// Bands go from light to dark, so that the order survives greyscale and colour blindness.
struct Band {
  double up_to;
  std::string_view colour;
  std::string_view label;
};
inline constexpr std::array<Band, 4> kBands = {{{0.25, "#8fd0c4", "up to 25%"},
                                                {0.60, "#3a9fbf", "up to 60%"},
                                                {0.99, "#e08a1e", "up to 99%"},
                                                {2.00, "#a81e2d", "full"}}};

// Escapes text for HTML and SVG, also within double quotes.
inline std::string Escaped(std::string_view text) {
  // The last two are valid UTF-8 and yet forbidden in XML.
  return absl::StrReplaceAll(Printable(text), {{"&", "&amp;"},
                                               {"<", "&lt;"},
                                               {">", "&gt;"},
                                               {"\"", "&quot;"},
                                               {"\xef\xbf\xbe", "?"},
                                               {"\xef\xbf\xbf", "?"}});
}

}  // namespace banyan::scheduler
