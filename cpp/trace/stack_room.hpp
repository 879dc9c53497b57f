#pragma once

#include "worldfork/core/address.hpp"

namespace worldfork {

/// For a site of a model that runs on its caller's stack: a `Limit` error if that is nearly full.
/// A thread's first call is slow, so call it only once a model has gone deep or far.
void check_stack_room(const Address& address, const Location& location);

}  // namespace worldfork
