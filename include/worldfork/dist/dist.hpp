// Every distribution. Each converts to the type-erased `Law` through `law()`.
#pragma once

#include "worldfork/dist/continuous.hpp"
#include "worldfork/dist/discrete.hpp"
#include "worldfork/dist/law.hpp"
#include "worldfork/dist/positive.hpp"
