// Helpers for errors as values.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define BANYAN_RETURN_IF_ERROR(expression)                                \
  do {                                                                    \
    if (absl::Status banyan_status = (expression); !banyan_status.ok()) { \
      return banyan_status;                                               \
    }                                                                     \
  } while (false)

#define BANYAN_CONCAT_INNER(a, b) a##b
#define BANYAN_CONCAT(a, b) BANYAN_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define BANYAN_ASSIGN_OR_RETURN(target, expression) \
  BANYAN_ASSIGN_OR_RETURN_INNER(BANYAN_CONCAT(banyan_result_, __LINE__), target, expression)
#define BANYAN_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                     \
  if (!result.ok()) return std::move(result).status();            \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

namespace banyan {

// Returns the error for bad usage or a bad input file, the only one that gives exit status 2.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Puts "context: " before an error's message. OK stays OK.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}
template <typename T>
absl::StatusOr<T> WithContext(absl::StatusOr<T> result, std::string_view context) {
  return result.ok() ? std::move(result) : WithContext(result.status(), context);
}

}  // namespace banyan
