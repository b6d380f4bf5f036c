// A plan's picture has one panel for the load on every link, and then one for each tree, all on the
// same layout.
#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/text.h"
#include "cli/fabric/graph_layout.h"
#include "cli/fabric/plan_report.h"
#include "scheduler/page/markup.h"

namespace banyan::cli {
namespace {

constexpr double kMargin = 24;
constexpr double kHeadingHeight = 30;
constexpr size_t kMaxTreesDrawn = 16;
constexpr size_t kMaxTitle = 70;

class Picture {
 public:
  explicit Picture(const PlanReport& report)
      : report_(report),
        network_(*report.network),
        topology_(network_.topology()),
        layout_(LayOutGraph(topology_)) {}

  void Write(std::ostream& out) {
    double y = kMargin + 12;
    Text(kMargin, y, 16, R"(font-weight="bold")", "Link loads, as a part of what may be booked");
    Legend(y + 26);
    y += 50;
    absl::StrAppendFormat(&body_, "<g transform=\"translate(%.0f %.0f)\">\n", kMargin, y);
    Loads();
    body_ += "</g>\n";
    y = Trees(y + layout_.height + kMargin);
    const double width = layout_.width + 2 * kMargin;
    out << absl::StrFormat(R"(<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" )"
                           R"(viewBox="0 0 %.0f %.0f" font-family="sans-serif" fill="%s">)",
                           width, y, width, y, scheduler::kInk)
        << "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
        << body_ << "</svg>\n";
  }

 private:
  void Text(double x, double y, double size, std::string_view attributes, std::string_view text) {
    absl::StrAppendFormat(&body_, "<text x=\"%.1f\" y=\"%.1f\" font-size=\"%.0f\" %s>%s</text>\n",
                          x, y, size, attributes, scheduler::Escaped(text));
  }

  // Draws a straight line, or within a row an arc, which clears the nodes between its ends.
  void Line(Point a, Point b, std::string_view colour, double width, std::string_view attributes,
            std::string_view tip = "") {
    const double bow = a.y == b.y ? std::min(14 + std::abs(a.x - b.x) / 4, 110.0) : 0;
    absl::StrAppendFormat(&body_,
                          R"(<path d="M%.1f %.1f Q%.1f %.1f %.1f %.1f" fill="none" stroke="%s" )",
                          a.x, a.y, (a.x + b.x) / 2, (a.y + b.y) / 2 - bow, b.x, b.y, colour);
    absl::StrAppendFormat(
        &body_, "stroke-width=\"%.1f\" %s>%s</path>\n", width, attributes,
        tip.empty() ? "" : absl::StrCat("<title>", scheduler::Escaped(tip), "</title>"));
  }

  void Shape(Point at, bool is_switch, double half, std::string_view fill,
             std::string_view stroke) {
    const double half_height = is_switch ? 11 : half;
    absl::StrAppendFormat(
        &body_,
        "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" rx=\"%.1f\" fill=\"%s\" "
        "stroke=\"%s\"/>\n",
        at.x - half, at.y - half_height, 2 * half, 2 * half_height, is_switch ? 4 : half, fill,
        stroke);
  }

  void Legend(double y) {
    double x = kMargin;
    const auto label = [&](std::string_view text) {
      Text(x + 28, y + 4, 12, "", text);
      x += 46 + 6.2 * static_cast<double>(text.size());
    };
    const auto sample = [&](std::string_view colour, std::string_view dash, std::string_view text) {
      Line({x, y}, {x + 22, y + 0.01}, colour, 3, dash);
      label(text);
    };
    sample(scheduler::kIdle, "", "idle");
    for (const scheduler::Band& band : scheduler::kBands) sample(band.colour, "", band.label);
    sample(scheduler::kInk, R"(stroke-dasharray="2 4")", "down or drained");
    Shape({x + 11, y}, true, 11, "#dcecf5", scheduler::kInk);
    label("relay");
    Shape({x + 15, y}, false, 6, scheduler::kInk, scheduler::kInk);
    label("source");
  }

  // `active` and `source` are indexed by node.
  void Nodes(const std::vector<bool>& active, const std::vector<bool>& source) {
    for (planning::NodeId node = 0; node < topology_.nodes().size(); ++node) {
      const Point at = layout_.points[node];
      const std::string& name = topology_.name(node);
      const bool is_switch = topology_.IsSwitch(node);
      const std::string_view fill = source[node]              ? scheduler::kInk
                                    : network_.HasRelay(node) ? "#dcecf5"
                                                              : "white";
      const std::string ink =
          absl::StrCat("fill=\"", active[node] ? scheduler::kInk : "#8a949e", "\" ");
      Shape(at, is_switch, is_switch ? layout_.switch_width / 2 : 6, fill,
            active[node] ? scheduler::kInk : scheduler::kIdle);
      if (is_switch) {
        Text(at.x, at.y + 4, 12, ink + R"(text-anchor="middle")", name);
      } else {
        Text(at.x - 12, at.y + 4, 11,
             absl::StrFormat(R"svg(%stext-anchor="end" transform="rotate(-90 %.1f %.1f)")svg", ink,
                             at.x, at.y),
             name);
      }
    }
  }

  double Fullness(planning::ResourceId link) const {
    return report_.booked[link] / network_.capacities()[link];
  }

  // Each link shows its fuller direction, and fuller links are drawn over emptier ones.
  void Loads() {
    std::vector<planning::ResourceId> links;
    for (planning::ResourceId link = 0; network_.IsLink(link); link += 2) {
      links.push_back(
          Fullness(link) >= Fullness(planning::Reverse(link)) ? link : planning::Reverse(link));
    }
    std::ranges::stable_sort(links, {},
                             [this](planning::ResourceId link) { return Fullness(link); });
    for (const planning::ResourceId link : links) {
      const Point a = layout_.points[network_.From(link)];
      const Point b = layout_.points[network_.To(link)];
      const planning::LinkState state = network_.LinkOf(link).state;
      const std::string tip =
          absl::StrCat(network_.Describe(link), ": ", FormatRate(report_.booked[link]), " of ",
                       FormatRate(network_.capacities()[link]), "; back ",
                       FormatRate(report_.booked[planning::Reverse(link)]));
      if (state != planning::LinkState::kUp) {
        Line(a, b, scheduler::kInk, 1, R"(stroke-dasharray="2 4")",
             absl::StrCat(tip, "; ", planning::LinkStateName(state)));
      } else if (Fullness(link) <= 0) {
        Line(a, b, scheduler::kIdle, 1, "", tip);
      } else {
        const scheduler::Band& band = *std::ranges::lower_bound(scheduler::kBands, Fullness(link),
                                                                {}, &scheduler::Band::up_to);
        Line(a, b, band.colour, 1.2 + 1.6 * Fullness(link), "", tip);
      }
    }
    std::vector<bool> source(topology_.nodes().size());
    for (const Outcome& outcome : report_.outcomes) {
      for (const planning::NodeId node : outcome.demand.sources) source[node] = true;
    }
    Nodes(std::vector<bool>(source.size(), true), source);
  }

  void DrawTree(const planning::Tree& tree) {
    std::vector<bool> active(topology_.nodes().size());
    std::vector<bool> source(active.size());
    source[tree.vertices[0].node] = true;
    for (const planning::Use& use : tree.usage) {
      if (!network_.IsLink(use.resource)) continue;
      Line(layout_.points[network_.From(use.resource)], layout_.points[network_.To(use.resource)],
           scheduler::kIdle, 1.5, "");
    }
    for (const planning::Vertex& vertex : tree.vertices) {
      active[vertex.node] = true;
      const planning::NodeId parent = tree.vertices[vertex.parent].node;
      if (parent == vertex.node) continue;
      Line(layout_.points[parent], layout_.points[vertex.node], scheduler::kTreeColour, 2.5, "",
           absl::StrCat(topology_.name(parent), " -> ", topology_.name(vertex.node)));
    }
    Nodes(active, source);
  }

  // Draws the requests' first trees at half size, two to a row, and returns where they end.
  double Trees(double y) {
    size_t drawn = 0;
    for (size_t i = 0; i < report_.outcomes.size(); ++i) {
      const Outcome& outcome = report_.outcomes[i];
      if (drawn >= kMaxTreesDrawn) {
        Text(kMargin, y + 12, 13, "",
             absl::StrCat("Not drawn: ", Counted(report_.outcomes.size() - i, "more request")));
        return y + kHeadingHeight + kMargin;
      }
      std::string title = Title(topology_, outcome.demand);
      if (title.size() > kMaxTitle) title = Counted(outcome.demand.receivers.size(), "receiver");
      Text(kMargin, y + 12, 16, R"(font-weight="bold")",
           absl::StrCat("Request ", i + 1, ": ", title, ", ",
                        outcome.plan.ok() ? FormatRate(outcome.rate) : "refused"));
      y += kHeadingHeight;
      if (!outcome.plan.ok()) {
        Text(kMargin, y + 4, 13, "", outcome.plan.status().message());
        y += kHeadingHeight;
        ++drawn;
        continue;
      }
      const planning::Packing& trees = outcome.plan->trees;
      const size_t count = std::min(trees.size(), kMaxTreesDrawn);
      const double scale = count == 1 ? 1 : 0.5;
      for (size_t k = 0; k < count; ++k, ++drawn) {
        const double x = kMargin + static_cast<double>(k % 2) * layout_.width / 2;
        Text(x, y + 8, 13, "",
             absl::StrCat("Tree ", k + 1, " of ", trees.size(), ": ", FormatRate(trees[k].rate),
                          ", ", Counted(trees[k].depth, "hop"), " deep"));
        absl::StrAppendFormat(&body_, "<g transform=\"translate(%.0f %.0f) scale(%.1f)\">\n", x,
                              y + 20, scale);
        DrawTree(trees[k]);
        body_ += "</g>\n";
        if (k % 2 == 1 || k + 1 == count) y += layout_.height * scale + kHeadingHeight + 8;
      }
    }
    return y;
  }

  const PlanReport& report_;
  const planning::Network& network_;
  const planning::Topology& topology_;
  GraphLayout layout_;
  std::string body_;
};

}  // namespace

void WriteSvg(const PlanReport& report, std::ostream& out) { Picture(report).Write(out); }

}  // namespace banyan::cli
