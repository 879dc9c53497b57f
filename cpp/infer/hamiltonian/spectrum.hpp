#pragma once

#include <optional>

#include "infer/hamiltonian/estimator.hpp"
#include "infer/hamiltonian/metric.hpp"

namespace worldfork::hamiltonian {

inline constexpr std::size_t kFewestSpectrumDraws = 15;

/// The covariance Σ that solves Σ Cov(∇) Σ = Cov(θ). Nothing, if the draws do not determine one.
std::optional<Spectrum> fisher_spectrum(const Sample& sample, std::size_t dimension);
/// Roughly the nanoseconds that `fisher_spectrum` takes.
double fisher_spectrum_cost(std::size_t draws, std::size_t dimension);

/// Stan's regularised Cov(θ), from draws that were divided by `scale`.
std::optional<Spectrum> covariance_spectrum(const Sample& sample, std::span<const double> scale);

}  // namespace worldfork::hamiltonian
