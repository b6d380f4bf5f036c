#include "cli/table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/text.h"

namespace banyan::cli {

std::string Table(std::vector<Row> rows) {
  constexpr size_t kMaxRows = 41;
  const size_t hidden = rows.size() - std::min(rows.size(), kMaxRows);
  rows.resize(rows.size() - hidden);
  std::vector<size_t> widths(rows.front().size());
  for (Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = Printable(row[column]);
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      absl::StrAppendFormat(&text, "  %-*s", widths[column], row[column]);
    }
    absl::StripTrailingAsciiWhitespace(&text);
    text += '\n';
  }
  if (hidden > 0) absl::StrAppend(&text, "  and ", hidden, " more; see --json\n");
  return text;
}

}  // namespace banyan::cli
