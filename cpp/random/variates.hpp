// The parts of the normal and gamma samplers that their vector kernels share or fall back on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace worldfork {

inline constexpr std::size_t kZigguratLayers = 1024;

/// The half width of each layer, from the base up, and then zero.
const double* ziggurat_edges();

/// A normal variate from one random word. Its low bits choose a layer, and its top 52 a point
/// across it. That is the result if the layer above covers it; else the word keys further draws.
double ziggurat_normal(std::uint64_t bits);

/// Whether the gamma variate d (1 + w)³ is accepted, given the normal x = 3 w √d and a uniform u.
bool gamma_accepts(double d, double w, double x, double u);

}  // namespace worldfork
