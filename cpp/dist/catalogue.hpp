#pragma once

#include <memory>
#include <string_view>

#include "worldfork/dist/family.hpp"

namespace worldfork {

/// The library's own family of this name, or null.
std::shared_ptr<const Family> find_family(std::string_view name);

}  // namespace worldfork
