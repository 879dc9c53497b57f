#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace worldfork {

/// Why an operation failed. Each cause is a subclass of `wf.Error` in Python.
enum class Cause {
  Model,        ///< The model breaks a rule: a repeated address, state outside the world.
  Data,         ///< An observation or a shape cannot be used.
  Numerical,    ///< An invalid parameter, or a NaN or +inf weight. A proposal counts a rejection.
  ZeroWeight,   ///< No run is possible.
  Option,       ///< An option is invalid or would be ignored.
  Limit,        ///< A resource limit was passed.
  Unsupported,  ///< The model or distribution lacks a capability that the method needs.
  Recording,    ///< The model cannot be recorded as a graph.
  State,        ///< A handle was used after it was consumed or closed.
};

/// What the library throws. The message names the site and the cause.
class Error : public std::runtime_error {
 public:
  Error(Cause cause, const std::string& message) : std::runtime_error(message), cause_(cause) {}
  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

/// The pieces, streamed into one string.
template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::ostringstream out;
  out.precision(10);
  (out << ... << pieces);
  return out.str();
}

/// Throws an `Error`. It is out of line, so that the headers compile without exceptions.
[[noreturn]] void throw_error(Cause cause, const std::string& message);

/// Throws an `Error` whose message is the pieces.
template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Cause cause, const Pieces&... pieces) {
  throw_error(cause, text(pieces...));
}

}  // namespace worldfork
