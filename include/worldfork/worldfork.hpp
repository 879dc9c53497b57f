// The whole C++ interface.
#pragma once

#include "worldfork/core/error.hpp"
#include "worldfork/dist/dist.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/expr/lu.hpp"
#include "worldfork/graph/compile.hpp"
#include "worldfork/graph/odeint.hpp"
#include "worldfork/graph/parents.hpp"
#include "worldfork/infer/exact.hpp"
#include "worldfork/infer/hamiltonian.hpp"
#include "worldfork/infer/mcmc.hpp"
#include "worldfork/infer/particle_gibbs.hpp"
#include "worldfork/infer/particle_mcmc.hpp"
#include "worldfork/infer/smc.hpp"
#include "worldfork/trace/callable.hpp"
#include "worldfork/trace/gfi.hpp"
