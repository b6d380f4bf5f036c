#include "planning/topology/input_file.h"

#include <simdutf.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <numeric>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::planning {
namespace {

// Stops where the bytes are not UTF-16, and then returns false.
bool FromUtf16(std::string_view bytes, bool big_endian, std::string& text) {
  std::u16string units(bytes.size() / 2, u'\0');
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  if (big_endian) simdutf::change_endianness_utf16(units.data(), units.size(), units.data());
  const simdutf::result result = simdutf::validate_utf16le_with_errors(units.data(), units.size());
  text.resize(3 * result.count);
  text.resize(simdutf::convert_valid_utf16le_to_utf8(units.data(), result.count, text.data()));
  return result.is_ok() && bytes.size() % 2 == 0;
}

// Returns the Levenshtein distance, ignoring letter case.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t index = 1; index < row.size(); ++index) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(b[index - 1]);
      const size_t best = std::min({row[index] + 1, row[index - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(row[index], best);
    }
  }
  return row.back();
}

}  // namespace

absl::StatusOr<std::string> ReadInputFile(const std::string& path, uint64_t max_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 16 * kKiB> buffer{};
  while (file) {
    file.read(buffer.data(), buffer.size());
    text.append(buffer.data(), file.gcount());
    if (text.size() > max_bytes) {
      return Invalid(Printable(path), ": the file is larger than the limit of ",
                     FormatSize(max_bytes));
    }
  }
  if (!file.eof()) {
    return Invalid(Printable(path),
                   ": cannot read the file: ", std::generic_category().message(errno));
  }
  return text;
}

absl::StatusOr<std::string> DecodeText(std::string_view bytes, std::string_view file_name) {
  // As in YAML's standard, a file with no mark starts with ASCII, whose zero byte tells.
  const bool big_endian = bytes.starts_with("\xfe\xff") || bytes.starts_with('\0');
  std::string converted;
  if (big_endian || bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[1] == '\0')) {
    if (!FromUtf16(bytes, big_endian, converted)) {
      return ErrorAt(file_name, LineAt(converted, converted.size()),
                     "the file starts as UTF-16, and is damaged or cut short here");
    }
    bytes = converted;
  }
  if (const size_t zero = bytes.find('\0'); zero != std::string_view::npos)
    return ErrorAt(file_name, LineAt(bytes, zero), "this is not text in UTF-8 or UTF-16");
  absl::ConsumePrefix(&bytes, "\xef\xbb\xbf");
  // Text that is copied from a web page has no-break spaces.
  return absl::StrReplaceAll(bytes,
                             {{"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"}, {"\u00a0", " "}});
}

absl::Status ErrorAt(std::string_view file_name, size_t line, std::string_view cause) {
  return Invalid(Printable(file_name), ":", std::max<size_t>(line, 1), ": ", cause);
}

size_t LineAt(std::string_view text, size_t offset) {
  return std::ranges::count(text.substr(0, offset), '\n') + 1;
}

std::optional<std::string_view> NearestKey(std::string_view key,
                                           std::span<const std::string_view> keys,
                                           size_t max_edits) {
  const auto distance = [&](std::string_view known) {
    return EditDistance(key.substr(0, 64), known);
  };
  const std::string_view nearest = std::ranges::min(keys, {}, distance);
  return distance(nearest) <= max_edits ? std::optional(nearest) : std::nullopt;
}

absl::StatusOr<std::string_view> MatchKey(std::string_view key,
                                          std::span<const std::string_view> keys,
                                          std::string_view what) {
  for (const std::string_view known : keys) {
    if (absl::EqualsIgnoreCase(key, known)) return known;
  }
  const auto meant = NearestKey(key, keys, std::max<size_t>(2, key.size() / 3));
  return Invalid("unknown key ", Quoted(key),
                 meant ? absl::StrCat(" (did you mean ", Quoted(*meant), "?)") : "", "; ", what,
                 " has the keys ", absl::StrJoin(keys, ", "));
}

}  // namespace banyan::planning
