#include "scheduler/page/round_chart.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_format.h"
#include "base/text.h"

namespace banyan::scheduler {
namespace {

constexpr std::array<std::string_view, net::kPhases.size()> kColours = {
    "#b8c0c9", "#a81e2d", "#8fd0c4", "#e08a1e", "#0b6e99"};
constexpr double kLeft = 70;
constexpr double kWidth = 1120;
constexpr double kTop = 10;
constexpr double kBottom = 130;

}  // namespace

double TotalSeconds(const proto::Phases& phases) {
  double total = 0;
  for (const net::Phase& phase : net::kPhases) total += (phases.*phase.get)();
  return total;
}

std::string FormatRoundTime(double seconds) {
  return seconds >= 100      ? absl::StrFormat("%.0f s", seconds)
         : seconds >= 0.9995 ? absl::StrFormat("%.3g s", seconds)
                             : absl::StrFormat("%.3g ms", std::round(seconds * 1e6) / 1e3);
}

std::string RoundChart(const RoundHistory& history) {
  double longest = 1e-6;
  for (const RoundHistory::Sample& sample : history.samples())
    longest = std::max(longest, TotalSeconds(sample.seconds));
  std::string svg =
      absl::StrFormat(R"(<svg role="img" aria-label="Recent round times" viewBox="0 0 %.0f %.0f">)",
                      kWidth, kBottom + 8);
  for (const double part : {0.0, 0.5, 1.0}) {
    const double y = kBottom - part * (kBottom - kTop);
    absl::StrAppendFormat(&svg,
                          R"(<path d="M%.0f %.0fH%.0f" stroke="#e3e7eb"/>)"
                          R"(<text class="axis" x="%.0f" y="%.0f">%s</text>)",
                          kLeft, y, kWidth, kLeft - 8, y + 4, FormatRoundTime(part * longest));
  }
  const double pitch = (kWidth - kLeft) / RoundHistory::kMaxSamples;
  double x = kLeft;
  for (const RoundHistory::Sample& sample : history.samples()) {
    absl::StrAppend(&svg, "<g><title>", FormatRoundTime(TotalSeconds(sample.seconds)), ", over ",
                    Counted(sample.rounds, "round"), "</title>");
    double y = kBottom;
    for (size_t index = 0; index < net::kPhases.size(); ++index) {
      const double height =
          (sample.seconds.*net::kPhases[index].get)() / longest * (kBottom - kTop);
      absl::StrAppendFormat(&svg,
                            R"(<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>)", x,
                            y -= height, pitch - 2, height, kColours[index]);
    }
    svg += "</g>\n";
    x += pitch;
  }
  svg += R"(</svg><p class="legend">Latest:)";
  for (size_t index = 0; index < net::kPhases.size(); ++index) {
    absl::StrAppendFormat(
        &svg, R"( <i style="background:%s"></i>%s %s)", kColours[index], net::kPhases[index].name,
        FormatRoundTime((history.samples().back().seconds.*net::kPhases[index].get)()));
  }
  return svg + "</p>";
}

}  // namespace banyan::scheduler
