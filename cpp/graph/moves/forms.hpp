// How the elements of a formula vary with one number x, such as a latent's value.
#pragma once

#include <optional>
#include <vector>

#include "graph/moves/slice.hpp"

namespace worldfork::moves {

/// Coefficients may depend on anything but x. The default form is that of such a coefficient.
struct Form {
  bool free = true;    ///< It does not depend on x.
  bool affine = true;  ///< It is a x + b.
  bool copy = true;    ///< It is x itself, or free.
  /// For positive x it is c x^power, or free. Only a `gated` one can be either, as the state has
  /// it.
  std::optional<double> power;
  bool gated = false;

  bool scales_as(double exponent) const { return free || power == exponent; }
};

/// The forms of a cone's elements, where each of some places of the state counts as x.
class Forms {
 public:
  Forms(const Cone& cone, const Indices& places);
  Form of(Element element) const {
    return cone_.wiring().is_constant(element) ? Form{} : forms_[cone_.slot(element)];
  }

 private:
  Form infer(Element element);

  const Cone& cone_;
  std::vector<Form> forms_;
  std::vector<Form> sources_;
  WindowMemo<Form> tables_;
};

}  // namespace worldfork::moves
