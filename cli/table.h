// Tables in a terminal.
#pragma once

#include <string>
#include <vector>

namespace banyan::cli {

using Row = std::vector<std::string>;

// Indented columns, under the first row. A long table is cut short, since --json has all of it.
std::string Table(std::vector<Row> rows);

}  // namespace banyan::cli
