#include "base/units.h"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan {
namespace {

struct Quantity {
  double number = 0;
  std::string_view unit;
};

std::optional<Quantity> SplitQuantity(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  Quantity quantity;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), quantity.number);
  if (error != std::errc() || !std::isfinite(quantity.number)) return std::nullopt;
  quantity.unit = absl::StripAsciiWhitespace(text.substr(end - text.data()));
  return quantity;
}

// Removes a leading k, m, g or t, and returns its power: 1 to 4, or 0 where there is none.
int TakePrefix(std::string_view& unit) {
  if (unit.empty()) return 0;
  const size_t index = std::string_view("kmgt").find(absl::ascii_tolower(unit.front()));
  if (index == std::string_view::npos) return 0;
  unit.remove_prefix(1);
  return static_cast<int>(index) + 1;
}

std::string FormatScaled(double value, double base, const std::array<const char*, 5>& units) {
  size_t power = 0;
  // What would round up to the base is shown in the next unit.
  for (; value >= base - 0.05 && power + 1 < units.size(); ++power) value /= base;
  return absl::StrFormat("%.4g %s", value, units[power]);
}

}  // namespace

absl::StatusOr<Rate> ParseRate(std::string_view text) {
  constexpr std::string_view kAdvice = "; write bits a second, such as 100Gbps or 200Mbps";
  const std::optional<Quantity> quantity = SplitQuantity(text);
  if (!quantity) return Invalid(Quoted(text), " is not a rate", kAdvice);
  if (quantity->unit.empty()) {
    return Invalid("the rate ", Quoted(text), " is ambiguous without a unit", kAdvice);
  }
  std::string_view rest = quantity->unit;
  const int power = TakePrefix(rest);
  const std::string unit = absl::AsciiStrToLower(rest);
  if (rest == "B/s" || rest == "B/S" || rest == "B" || unit == "ib/s") {
    return Invalid("the rate ", Quoted(text), " is ambiguous: bits or bytes", kAdvice);
  }
  if (!unit.empty() && unit != "bps" && unit != "b/s" && unit != "bit" && unit != "bit/s" &&
      unit != "bits/s") {
    return Invalid("the rate ", Quoted(text), " has an unknown unit", kAdvice);
  }
  const double bps = quantity->number * std::pow(1000.0, power);
  if (bps < 1 || bps > 1e18) {
    return Invalid("the rate ", Quoted(text), " must lie between 1bps and 1000000Tbps");
  }
  return Rate::BitsPerSecond(bps);
}

absl::StatusOr<uint64_t> ParseSize(std::string_view text) {
  constexpr std::string_view kAdvice = "; write bytes, such as 4096, 16MiB or 1GB";
  const std::optional<Quantity> quantity = SplitQuantity(text);
  if (!quantity || quantity->number < 0) return Invalid(Quoted(text), " is not a size", kAdvice);
  std::string_view rest = quantity->unit;
  const int power = TakePrefix(rest);
  const std::string unit = absl::AsciiStrToLower(rest);
  const bool binary = power > 0 && unit == "ib";
  if (!binary && unit != "b" && !quantity->unit.empty()) {
    return Invalid("the size ", Quoted(text), " has an unknown or ambiguous unit", kAdvice);
  }
  const double bytes = std::round(quantity->number * std::pow(binary ? 1024.0 : 1000.0, power));
  if (bytes > 0x1p53) return Invalid("the size ", Quoted(text), " is too large");
  return static_cast<uint64_t>(bytes);
}

std::string FormatRate(Rate rate) {
  return FormatScaled(rate.bits_per_second(), 1000,
                      {"bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"});
}

std::string FormatSize(uint64_t bytes) {
  return FormatScaled(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
}

}  // namespace banyan
