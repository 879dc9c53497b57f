// Full conditionals that have the family of the latent's own law.
#pragma once

#include <optional>

#include "graph/moves/colouring.hpp"

namespace worldfork::moves {

class Conjugacy {
 public:
  enum class Kind : std::uint8_t { Normal, Gamma, InverseGamma, Beta, Dirichlet };

  /// Nothing unless a rule covers every term of the colour.
  static std::optional<Conjugacy> find(const Net& net, const Colour& colour);
  /// Draws every unit given the rest of the run.
  void draw(const Run& run, Key key, std::span<double> values);

 private:
  Conjugacy(Kind kind, std::size_t units, Extract statistics)
      : kind_(kind), units_(units), statistics_(std::move(statistics)) {}

  Kind kind_;
  std::size_t units_;
  /// The conditional's natural parameters, from the priors and from the likelihood.
  Extract statistics_;
  std::vector<double> parameters_;
};

}  // namespace worldfork::moves
