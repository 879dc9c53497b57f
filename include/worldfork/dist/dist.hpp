// Every distribution. Each converts to the type-erased `Law` through `law()`.
#pragma once

#include "worldfork/dist/categorical.hpp"
#include "worldfork/dist/circular.hpp"
#include "worldfork/dist/composite.hpp"
#include "worldfork/dist/continuous.hpp"
#include "worldfork/dist/discrete.hpp"
#include "worldfork/dist/law.hpp"
#include "worldfork/dist/multivariate.hpp"
#include "worldfork/dist/positive.hpp"
