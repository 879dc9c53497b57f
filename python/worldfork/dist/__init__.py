"""Probability distributions. Parameters may be numbers, arrays or latents, and they broadcast."""

from worldfork.dist._base import Distribution, Support
from worldfork.dist._composite import Censored, Delta, Mixture, Ordered, Truncated
from worldfork.dist._continuous import Beta, Cauchy, Exponential, Flat, Gamma, Gumbel, HalfCauchy, HalfNormal, InverseGamma, Laplace, LogNormal, Logistic, Normal, Pareto, StudentT, Uniform, VonMises, Weibull
from worldfork.dist._discrete import Bernoulli, BetaBinomial, Binomial, Categorical, DiscreteUniform, Geometric, NegativeBinomial, OrderedLogistic, Poisson
from worldfork.dist._multivariate import Dirichlet, LKJCholesky, Multinomial, MultivariateNormal, Wishart
from worldfork.dist._scipy import from_scipy

__all__ = ['Bernoulli', 'Beta', 'BetaBinomial', 'Binomial', 'Categorical', 'Cauchy', 'Censored', 'Delta', 'Dirichlet', 'DiscreteUniform', 'Distribution', 'Exponential', 'Flat', 'Gamma', 'Geometric', 'Gumbel', 'HalfCauchy', 'HalfNormal', 'InverseGamma', 'LKJCholesky', 'Laplace', 'LogNormal', 'Logistic', 'Mixture', 'Multinomial', 'MultivariateNormal', 'NegativeBinomial', 'Normal', 'Ordered', 'OrderedLogistic', 'Pareto', 'Poisson', 'StudentT', 'Support', 'Truncated', 'Uniform', 'VonMises', 'Weibull', 'Wishart', 'from_scipy']
