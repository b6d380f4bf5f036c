// Users' text in messages and logs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace banyan {

// Escapes control characters and bytes that are not UTF-8, so that text cannot forge a log line or
// steer a terminal, and can go in a Protocol Buffers string or in JSON.
std::string Printable(std::string_view text);

// Returns the text made Printable, in single quotes, and cut short where it is long.
std::string Quoted(std::string_view text);

// Returns text such as "1 worker" or "3 workers".
std::string Counted(uint64_t count, std::string_view noun);

// Names this process in its log lines. Call it before any thread starts.
void SetLogName(std::string name);

// Writes one line, with the time, to standard error. Any thread may call it.
void Log(std::string_view message);

}  // namespace banyan
