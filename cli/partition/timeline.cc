// A timeline draws a step as rows of cells, so its size does not depend on the number of tasks.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "cli/fabric/output.h"
#include "cli/partition/report.h"
#include "scheduler/page/markup.h"

namespace banyan::cli {
namespace {

struct Cell {
  partition::Task::Kind kind = partition::Task::kForward;
  uint32_t micro_batch = 0;

  bool operator==(const Cell&) const = default;
};
using Cells = std::vector<std::optional<Cell>>;

// Each kind of pass has a look. Neighbouring micro-batches take turns with the two letters and
// colours.
struct Look {
  std::string_view label;
  std::string_view letters;
  std::array<std::string_view, 2> colours;
};
constexpr std::array<Look, 5> kLooks = {{{"forward", "Ff", {"#0b6e99", "#2f86ad"}},
                                         {"backward", "Bb", {"#b45f06", "#c9771f"}},
                                         {"round", "==", {"#a81e2d", "#a81e2d"}},
                                         {"activations", ">>", {"#6fb7ab", "#8fd0c4"}},
                                         {"gradients", "<<", {"#e3b778", "#f0cf9e"}}}};

// A stage has its own row, and then one for each direction of its hop.
constexpr size_t kRowsOfStage = 3;

// Each cell shows what goes on at its middle.
std::vector<Cells> Rasterize(const partition::Partition& plan, size_t columns) {
  std::vector<Cells> rows(kRowsOfStage * plan.costs.size(), Cells(columns));
  if (plan.choice.step_s <= 0) return rows;
  const auto column = [&](double seconds) {
    return std::min<size_t>(std::lround(seconds / plan.choice.step_s * columns), columns);
  };
  partition::ForEachTask(
      plan.terms.schedule, plan.choice.batching.count, plan.costs,
      [&](const partition::Task& task) {
        Cells& row =
            rows[kRowsOfStage * task.stage + std::max(task.kind - partition::Task::kRound, 0)];
        std::fill(row.begin() + column(task.start_s), row.begin() + column(task.end_s),
                  Cell{task.kind, task.micro_batch});
      });
  return rows;
}

void WriteLabel(std::ostream& out, double x, double y, std::string_view attributes,
                std::string_view text) {
  out << absl::StreamFormat("<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes, text);
}

void WriteBox(std::ostream& out, size_t x, size_t y, size_t width, size_t height,
              std::string_view colour) {
  out << absl::StreamFormat("<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"/>\n", x,
                            y, width, height, colour);
}

void WriteCells(std::ostream& out, const Cells& cells, size_t left, size_t y, size_t height) {
  for (size_t first = 0, end = 0; first < cells.size(); first = end) {
    const std::optional<Cell>& cell = cells[first];
    while (end < cells.size() && cells[end] == cell) ++end;
    if (!cell) continue;
    WriteBox(out, left + first, y, end - first, height,
             kLooks[cell->kind].colours[cell->micro_batch % 2]);
    const std::string number = absl::StrCat(cell->micro_batch);
    if (cell->kind < partition::Task::kRound && end - first > 8 * number.size() + 2) {
      WriteLabel(out, left + (first + end) / 2.0, y + 16, R"(fill="white" text-anchor="middle")",
                 number);
    }
  }
}

}  // namespace

void WriteTimelineText(const partition::Partition& plan, std::ostream& out) {
  constexpr size_t kColumns = 88;
  constexpr size_t kMaxStagesShown = 16;
  const std::vector<Cells> rows = Rasterize(plan, kColumns);
  for (size_t index = 0; index < std::min(rows.size(), kRowsOfStage * kMaxStagesShown); ++index) {
    const bool own = index % kRowsOfStage == 0;
    std::string line;
    for (const std::optional<Cell>& cell : rows[index])
      line += cell ? kLooks[cell->kind].letters[cell->micro_batch % 2] : (own ? '.' : ' ');
    line.erase(line.find_last_not_of(' ') + 1);
    if (line.empty()) continue;
    out << absl::StreamFormat("  %-10s%s\n",
                              own ? absl::StrCat("stage ", index / kRowsOfStage) : "", line);
  }
  if (plan.costs.size() > kMaxStagesShown)
    out << "  and " << plan.costs.size() - kMaxStagesShown << " more; see --svg\n";
  out << absl::StreamFormat("  %-10s0%*s\n  %-10s", "", kColumns - 1,
                            FormatSeconds(plan.choice.step_s), "");
  for (const Look& look : kLooks) out << look.letters[0] << " " << look.label << "   ";
  out << ". idle\n";
}

void WriteTimelineSvg(const partition::Partition& plan, std::ostream& out) {
  constexpr size_t kColumns = 960;
  constexpr size_t kLeft = 90;
  constexpr size_t kTop = 70;
  constexpr size_t kStageHeight = 44;
  const size_t bottom = kTop + kStageHeight * plan.costs.size();
  out << absl::StreamFormat(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="%1$d" height="%2$d" viewBox="0 0 %1$d %2$d" )"
      "font-family=\"sans-serif\" font-size=\"12\" fill=\"%3$s\">\n",
      kLeft + kColumns + 30, bottom + 16, scheduler::kInk);
  WriteBox(out, 0, 0, kLeft + kColumns + 30, bottom + 16, "white");
  WriteLabel(out, kLeft, 26, R"(font-size="16" font-weight="bold")",
             absl::StrCat("A predicted step under ", ScheduleName(plan.terms.schedule),
                          ". Micro-batches: ", plan.choice.batching.count, " of ",
                          plan.choice.batching.size));
  for (size_t kind = 0; kind < kLooks.size(); ++kind) {
    WriteBox(out, kLeft + 120 * kind, 41, 14, 12, kLooks[kind].colours[0]);
    WriteLabel(out, kLeft + 120 * kind + 20, 51, "", kLooks[kind].label);
  }
  const std::vector<Cells> rows = Rasterize(plan, kColumns);
  for (size_t stage = 0; stage < plan.costs.size(); ++stage) {
    const size_t y = kTop + kStageHeight * stage;
    WriteLabel(out, kLeft - 10, y + 16, R"(text-anchor="end")", absl::StrCat("stage ", stage));
    WriteBox(out, kLeft, y, kColumns, 24, scheduler::kIdle);
    WriteCells(out, rows[kRowsOfStage * stage], kLeft, y, 24);
    WriteCells(out, rows[kRowsOfStage * stage + 1], kLeft, y + 27, 6);
    WriteCells(out, rows[kRowsOfStage * stage + 2], kLeft, y + 35, 6);
  }
  for (int quarter = 0; quarter <= 4; ++quarter) {
    WriteLabel(out, kLeft + kColumns * quarter / 4.0, bottom, R"(text-anchor="middle")",
               FormatSeconds(plan.choice.step_s * quarter / 4));
  }
  out << "</svg>\n";
}

}  // namespace banyan::cli
