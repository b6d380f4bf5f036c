// Table formats rows of text for a terminal.
#pragma once

#include <string>
#include <vector>

namespace banyan::cli {

using Row = std::vector<std::string>;

// Returns indented columns under the first row. A long table is cut short, since --json has it all.
std::string Table(std::vector<Row> rows);

}  // namespace banyan::cli
