#include "worldfork/dist/discrete.hpp"

#include "worldfork/dist/scalar_family.hpp"

namespace worldfork {

WORLDFORK_INSTANTIATE_SCALAR(Bernoulli)
WORLDFORK_INSTANTIATE_SCALAR(BernoulliLogits)
WORLDFORK_INSTANTIATE_SCALAR(Binomial)
WORLDFORK_INSTANTIATE_SCALAR(BinomialLogits)
WORLDFORK_INSTANTIATE_SCALAR(Poisson)
WORLDFORK_INSTANTIATE_SCALAR(PoissonLog)
WORLDFORK_INSTANTIATE_SCALAR(NegativeBinomial)
WORLDFORK_INSTANTIATE_SCALAR(Geometric)
WORLDFORK_INSTANTIATE_SCALAR(DiscreteUniform)

}  // namespace worldfork
