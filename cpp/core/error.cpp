#include "worldfork/core/error.hpp"

namespace worldfork {

void throw_error(Cause cause, const std::string& message) { throw Error(cause, message); }

}  // namespace worldfork
