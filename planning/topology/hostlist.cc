#include "planning/topology/hostlist.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::planning {
namespace {

constexpr size_t kMaxDigits = 18;

struct Range {
  uint64_t first = 0;
  uint64_t last = 0;
  int width = 0;  // Numbers are padded with zeros to the width of the first.
};

// A Piece is literal text, and then the ranges of one pair of brackets, if any.
struct Piece {
  std::string_view text;
  std::vector<Range> ranges;
};

using Pattern = std::vector<Piece>;

std::optional<uint64_t> ParseDigits(std::string_view text) {
  uint64_t number = 0;
  if (text.size() > kMaxDigits || !std::ranges::all_of(text, absl::ascii_isdigit) ||
      !absl::SimpleAtoi(text, &number)) {
    return std::nullopt;
  }
  return number;
}

absl::StatusOr<std::vector<Range>> ParseRanges(std::string_view text) {
  std::vector<Range> ranges;
  for (const std::string_view item : absl::StrSplit(text, ',')) {
    const size_t dash = item.find('-');
    const std::string_view low = absl::StripAsciiWhitespace(item.substr(0, dash));
    const std::optional<uint64_t> first = ParseDigits(low);
    const std::optional<uint64_t> last =
        dash == std::string_view::npos
            ? first
            : ParseDigits(absl::StripAsciiWhitespace(item.substr(dash + 1)));
    if (!first || !last) {
      return Invalid(Quoted(item), " is not a number or a range, such as 7 or 00-15, of at most ",
                     kMaxDigits, " digits");
    }
    if (*last < *first) return Invalid("the range ", Quoted(item), " runs backwards");
    ranges.push_back({*first, *last, static_cast<int>(low.size())});
  }
  return ranges;
}

// Takes one pattern from the front of `rest`, up to the next comma outside brackets.
absl::StatusOr<Pattern> TakePattern(std::string_view& rest) {
  Pattern pattern;
  rest = absl::StripLeadingAsciiWhitespace(rest);
  while (!rest.empty() && rest.front() != ',') {
    Piece piece{.text = rest.substr(0, rest.find_first_of("[],"))};
    rest.remove_prefix(piece.text.size());
    if (rest.starts_with(']')) return Invalid("a ']' has no '['");
    if (rest.starts_with('[')) {
      const size_t close = rest.find(']');
      if (close == std::string_view::npos) return Invalid("a '[' is never closed");
      BANYAN_ASSIGN_OR_RETURN(piece.ranges, ParseRanges(rest.substr(1, close - 1)));
      rest.remove_prefix(close + 1);
    } else {
      piece.text = absl::StripTrailingAsciiWhitespace(piece.text);
    }
    if (piece.text.find(' ') != std::string_view::npos || Printable(piece.text) != piece.text) {
      return Invalid("a name cannot hold spaces or control characters; separate names with commas");
    }
    pattern.push_back(std::move(piece));
  }
  if (pattern.empty()) return Invalid("a name is empty");
  return pattern;
}

// The count is a double, so that a product of huge ranges cannot wrap around.
double CountNames(const Pattern& pattern) {
  double product = 1;
  for (const Piece& piece : pattern) {
    double sum = 0;
    for (const Range& range : piece.ranges)
      sum += static_cast<double>(range.last - range.first + 1);
    product *= std::max(sum, 1.0);
  }
  return product;
}

size_t LongestName(const Pattern& pattern) {
  size_t length = 0;
  for (const Piece& piece : pattern) {
    size_t digits = 0;
    for (const Range& range : piece.ranges) {
      digits =
          std::max({digits, absl::StrCat(range.last).size(), static_cast<size_t>(range.width)});
    }
    length += piece.text.size() + digits;
  }
  return length;
}

void AppendNames(const Pattern& pattern, size_t index, std::string prefix,
                 std::vector<std::string>& names) {
  if (index == pattern.size()) {
    names.push_back(std::move(prefix));
    return;
  }
  prefix.append(pattern[index].text);
  if (pattern[index].ranges.empty()) AppendNames(pattern, index + 1, prefix, names);
  for (const Range& range : pattern[index].ranges) {
    for (uint64_t number = range.first; number <= range.last; ++number) {
      AppendNames(pattern, index + 1, absl::StrFormat("%s%0*d", prefix, range.width, number),
                  names);
    }
  }
}

absl::StatusOr<std::vector<std::string>> Expand(std::string_view rest) {
  std::vector<Pattern> patterns;
  double count = 0;
  while (true) {
    BANYAN_ASSIGN_OR_RETURN(Pattern pattern, TakePattern(rest));
    count += CountNames(pattern);
    if (count > kMaxNodes) return Invalid("it names more than the limit of ", kMaxNodes, " nodes");
    if (LongestName(pattern) > kMaxNameLength) {
      return Invalid("a name is longer than the limit of ", kMaxNameLength, " bytes");
    }
    patterns.push_back(std::move(pattern));
    if (rest.empty()) break;
    rest.remove_prefix(1);
  }
  std::vector<std::string> names;
  for (const Pattern& pattern : patterns) AppendNames(pattern, 0, "", names);
  return names;
}

struct Numbered {
  std::string_view stem;
  std::string_view digits;
  std::string_view ending;
};

// The number that counts is at the end, or else is the last one ahead of a domain.
Numbered SplitNumber(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  const bool at_end = !name.empty() && absl::ascii_isdigit(name.back());
  const size_t end = name.find_last_of(kDigits, at_end ? name.size() : name.find('.')) + 1;
  const size_t start = name.substr(0, end).find_last_not_of(kDigits) + 1;  // npos wraps to 0.
  if (end == 0 || end - start > kMaxDigits) return {name};
  return {name.substr(0, start), name.substr(start, end - start), name.substr(end)};
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ExpandHostlist(std::string_view hostlist) {
  return WithContext(Expand(hostlist), "the hostlist " + Quoted(hostlist));
}

std::string CompressHostlist(const std::vector<std::string>& names) {
  std::vector<std::string> patterns;
  for (size_t next = 0; next < names.size();) {
    const size_t start = next;
    const Numbered head = SplitNumber(names[start]);
    std::vector<std::string> ranges;
    while (next < names.size()) {
      const auto [stem, digits, ending] = SplitNumber(names[next]);
      const std::optional<uint64_t> first = ParseDigits(digits);
      if (stem != head.stem || ending != head.ending || !first) break;
      const int width = static_cast<int>(digits.size());
      uint64_t last = *first;
      for (++next; next < names.size(); ++next, ++last) {
        if (names[next] != absl::StrFormat("%s%0*d%s", stem, width, last + 1, ending)) break;
      }
      ranges.push_back(last == *first ? std::string(digits)
                                      : absl::StrFormat("%s-%0*d", digits, width, last));
    }
    next = std::max(next, start + 1);
    patterns.push_back(next == start + 1 ? names[start]
                                         : absl::StrCat(head.stem, "[", absl::StrJoin(ranges, ","),
                                                        "]", head.ending));
  }
  return absl::StrJoin(patterns, ",");
}

bool InHostlistOrder(std::string_view a, std::string_view b) {
  const auto key = [](std::string_view name) {
    const auto [stem, digits, ending] = SplitNumber(name);
    return std::tuple(stem, ending, digits.size(), digits);
  };
  return key(a) < key(b);
}

std::string SortedHostlist(std::vector<std::string> names) {
  std::ranges::sort(names, InHostlistOrder);
  return CompressHostlist(names);
}

}  // namespace banyan::planning
