#include "planning/topology/import/dot_graph.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::planning {
namespace {

constexpr size_t kMaxValue = 64;
constexpr size_t kDeepest = 64;

// Defaults holds what `node [...]` and `edge [...]` have set in a graph or subgraph.
struct Defaults {
  std::string function;
  std::string speed;
};

// Other attributes are many, and none of Banyan's concern.
absl::Status CheckSpelling(std::string_view key) {
  constexpr auto kKeys = std::to_array<std::string_view>({"function", "speed"});
  const std::optional<std::string_view> meant = NearestKey(key, kKeys, 1);
  if (!meant || absl::EqualsIgnoreCase(key, *meant)) return absl::OkStatus();
  return Invalid("unknown attribute ", Quoted(key), " (did you mean ", Quoted(*meant), "?)");
}

struct Token {
  enum class Kind { kWord, kQuoted, kSign, kEnd };

  Kind kind = Kind::kEnd;
  std::string text;
  size_t line = 0;

  bool is_name() const { return kind == Kind::kWord || kind == Kind::kQuoted; }
  bool Is(std::string_view word) const {
    return kind != Kind::kQuoted && absl::EqualsIgnoreCase(text, word);
  }
};

class Parser {
 public:
  explicit Parser(const Source& source) : source_(source), rest_(source.text) {}

  absl::StatusOr<DotGraph> Parse() && {
    BANYAN_RETURN_IF_ERROR(Advance());
    while (!next_.Is("{") && next_.is_name()) BANYAN_RETURN_IF_ERROR(Advance());
    if (!next_.Is("{")) return Expected("'{'");
    std::vector<Defaults> scopes;
    do {
      if (next_.Is("{")) {
        if (scopes.size() == kDeepest) return Expected("fewer open braces");
        scopes.push_back(scopes.empty() ? Defaults() : scopes.back());
      } else if (next_.Is("}")) {
        scopes.pop_back();
      } else if (!next_.Is(";") && !next_.Is(",")) {
        BANYAN_RETURN_IF_ERROR(Statement(scopes.back()));
        continue;
      }
      BANYAN_RETURN_IF_ERROR(Advance());
    } while (!scopes.empty());
    if (next_.kind != Token::Kind::kEnd) return Expected("the end of the file");
    return std::move(graph_);
  }

 private:
  absl::Status Expected(std::string_view what) const {
    return source_.Error(next_.line, "expected ", what, ", and found ",
                         next_.kind == Token::Kind::kEnd ? "the file's end" : Quoted(next_.text));
  }

  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += std::ranges::count(taken, '\n');
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void SkipBlanks() {
    while (true) {
      Take(rest_.find_first_not_of(" \t\n"));
      if (rest_.starts_with('#') || rest_.starts_with("//")) {
        Take(rest_.find('\n'));
      } else if (rest_.starts_with("/*")) {
        Take(rest_.find("*/", 2));
        Take(2);
      } else {
        return;
      }
    }
  }

  absl::Status Advance() {
    SkipBlanks();
    const auto is_edge = [](std::string_view text) {
      return text.starts_with("--") || text.starts_with("->");
    };
    next_ = {.line = line_};
    size_t end = 0;
    if (rest_.starts_with('"')) {
      for (end = 1; end < rest_.size() && rest_[end] != '"';) end += rest_[end] == '\\' ? 2 : 1;
      if (end >= rest_.size()) return source_.Error(line_, "a quote is never closed");
      next_.kind = Token::Kind::kQuoted;
      next_.text = absl::StrReplaceAll(Take(end + 1).substr(1, end - 1), {{"\\\"", "\""}});
    } else if (!rest_.empty()) {
      while (end < rest_.size() && !absl::StrContains(" \t\n{}[]:;,=\"", rest_[end]) &&
             !is_edge(rest_.substr(end))) {
        ++end;
      }
      next_.kind = end > 0 ? Token::Kind::kWord : Token::Kind::kSign;
      next_.text = Take(end > 0 ? end : is_edge(rest_) ? 2 : 1);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Name(std::string_view what) {
    if (!next_.is_name()) return Expected(what);
    std::string name = next_.text;
    BANYAN_RETURN_IF_ERROR(Advance());
    return name;
  }

  absl::StatusOr<DotGraph::End> End() {
    DotGraph::End end;
    BANYAN_ASSIGN_OR_RETURN(end.node, Name("a node's name"));
    // Some files write "leaf01:swp1" in one pair of quotes.
    if (const size_t colon = end.node.find(':'); colon != std::string::npos && !next_.Is(":"))
      end = {end.node.substr(0, colon), end.node.substr(colon + 1)};
    while (next_.Is(":")) {
      BANYAN_RETURN_IF_ERROR(Advance());
      BANYAN_ASSIGN_OR_RETURN(const std::string part, Name("a port's name"));
      if (end.port.empty()) end.port = part;
    }
    return end;
  }

  // Returns the attributes by their keys in lower case.
  absl::StatusOr<std::map<std::string, std::string>> Attributes() {
    std::map<std::string, std::string> attributes;
    for (bool open = false; open || next_.Is("[");) {
      if (next_.Is("[") || next_.Is("]") || next_.Is(",") || next_.Is(";")) {
        open = !next_.Is("]");
        BANYAN_RETURN_IF_ERROR(Advance());
        continue;
      }
      BANYAN_ASSIGN_OR_RETURN(const std::string key, Name("an attribute, or ']'"));
      if (!next_.Is("=")) return Expected("'='");
      if (const absl::Status spelt = CheckSpelling(key); !spelt.ok())
        return source_.Error(next_.line, spelt.message());
      BANYAN_RETURN_IF_ERROR(Advance());
      BANYAN_ASSIGN_OR_RETURN(const std::string value, Name("a value"));
      attributes[absl::AsciiStrToLower(key)] = value.substr(0, kMaxValue);
    }
    return attributes;
  }

  absl::Status Statement(Defaults& defaults) {
    const Token first = next_;
    std::vector<DotGraph::End> ends(1);
    BANYAN_ASSIGN_OR_RETURN(ends.back(), End());
    if (first.Is("subgraph")) return next_.is_name() ? Advance() : absl::OkStatus();
    if (next_.Is("=")) {
      BANYAN_RETURN_IF_ERROR(Advance());
      return Name("a value").status();
    }
    while (next_.Is("--") || next_.Is("->")) {
      BANYAN_RETURN_IF_ERROR(Advance());
      BANYAN_ASSIGN_OR_RETURN(ends.emplace_back(), End());
    }
    BANYAN_ASSIGN_OR_RETURN(auto attributes, Attributes());
    const std::string& given = attributes["function"];
    const std::string speed = attributes.contains("speed") ? attributes["speed"] : defaults.speed;
    if (first.Is("node") && !given.empty()) defaults.function = given;
    if (first.Is("edge")) defaults.speed = speed;
    if (first.Is("node") || first.Is("edge") || first.Is("graph")) return absl::OkStatus();
    for (const DotGraph::End& end : ends) graph_.functions.try_emplace(end.node, defaults.function);
    if (ends.size() == 1 && !given.empty()) graph_.functions[ends[0].node] = given;
    for (size_t index = 1; index < ends.size(); ++index)
      graph_.edges.push_back({ends[index - 1], ends[index], first.line, speed});
    return absl::OkStatus();
  }

  const Source& source_;
  std::string_view rest_;
  size_t line_ = 1;
  Token next_;
  DotGraph graph_;
};

}  // namespace

absl::StatusOr<DotGraph> ParseDot(const Source& source) { return Parser(source).Parse(); }

}  // namespace banyan::planning
