#include "worldfork/dist/positive.hpp"

#include "worldfork/dist/scalar_family.hpp"

namespace worldfork {

WORLDFORK_INSTANTIATE_SCALAR(HalfNormal)
WORLDFORK_INSTANTIATE_SCALAR(HalfCauchy)
WORLDFORK_INSTANTIATE_SCALAR(LogNormal)
WORLDFORK_INSTANTIATE_SCALAR(Exponential)
WORLDFORK_INSTANTIATE_SCALAR(Gamma)
WORLDFORK_INSTANTIATE_SCALAR(InverseGamma)
WORLDFORK_INSTANTIATE_SCALAR(Weibull)
WORLDFORK_INSTANTIATE_SCALAR(Pareto)

}  // namespace worldfork
