// The exception for errors that the user can fix. Baton's own invariants use CHECK
// (base/logging.h).
#pragma once

#include <format>
#include <stdexcept>
#include <utility>

namespace baton {

// Invalid input, or a problem in the environment such as a full disk. The program prints only the
// message and exits with code 2. The constructor takes the arguments of std::format().
class UserError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit UserError(std::format_string<Args...> format, Args&&... args)
      : std::runtime_error(std::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace baton
