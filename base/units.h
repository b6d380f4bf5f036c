// Rates and sizes, and how people write them.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace banyan {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// A Rate is a line rate: it counts the headers of Ethernet, IP and TCP along with the payload.
class Rate {
 public:
  constexpr Rate() = default;
  static constexpr Rate BitsPerSecond(double bps) { return Rate(bps); }
  static constexpr Rate Mbps(double mbps) { return Rate(mbps * 1e6); }
  static constexpr Rate Gbps(double gbps) { return Rate(gbps * 1e9); }

  // Returns the rate at which `payload_bytes` take that time. It is the inverse of TimeFor.
  static Rate OfPayload(double payload_bytes, absl::Duration time) {
    return Rate(8 * payload_bytes / kPayloadFraction / absl::ToDoubleSeconds(time));
  }

  constexpr double bits_per_second() const { return bps_; }
  constexpr double bytes_per_second() const { return bps_ / 8; }

  // Returns how long `payload_bytes` take at this rate, in full 1500-byte packets with headers.
  absl::Duration TimeFor(double payload_bytes) const {
    return absl::Seconds(payload_bytes / kPayloadFraction / bytes_per_second());
  }

  constexpr auto operator<=>(const Rate&) const = default;
  constexpr Rate operator+(Rate other) const { return Rate(bps_ + other.bps_); }
  constexpr Rate operator-(Rate other) const { return Rate(bps_ - other.bps_); }
  constexpr Rate operator*(double factor) const { return Rate(bps_ * factor); }
  constexpr Rate operator/(double divisor) const { return Rate(bps_ / divisor); }
  constexpr double operator/(Rate other) const { return bps_ / other.bps_; }
  constexpr Rate& operator+=(Rate other) { return *this = *this + other; }
  constexpr Rate& operator-=(Rate other) { return *this = *this - other; }

 private:
  static constexpr double kPayloadFraction = 1448.0 / 1514.0;

  explicit constexpr Rate(double bps) : bps_(bps) {}

  double bps_ = 0;
};

// Parses decimal bits a second, in any letter case: "100Gbps", "100 Gbit/s", "100G", "2.5gbps". A
// bare number and "GB/s" are refused as ambiguous. The result is positive and finite.
absl::StatusOr<Rate> ParseRate(std::string_view text);

// Parses a number of bytes: "4096", "16MiB", "1GB", "1.5 GiB".
absl::StatusOr<uint64_t> ParseSize(std::string_view text);

// These two functions format a quantity for people, to four digits: "12.5 Gbit/s", "16 MiB".
std::string FormatRate(Rate rate);
std::string FormatSize(uint64_t bytes);

}  // namespace banyan
