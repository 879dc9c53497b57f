#pragma once

#include <initializer_list>

#include "dist/support.hpp"
#include "worldfork/dist/family.hpp"
#include "worldfork/dist/formula.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {

/// A family with vectors or matrices among its parameters.
class ArrayFamily : public Family {
 public:
  std::string_view name() const override { return text_.name; }
  std::string_view parameter_names() const override { return text_.parameter_names; }
  std::string_view requirement() const override { return text_.requirement; }
  Shape batch_shape(const Law& law) const override;

 protected:
  struct Text {
    std::string_view name;
    std::string_view parameter_names;
    std::string_view requirement;
  };
  /// `ranks` counts, for each parameter, the trailing axes that are not batch axes.
  ArrayFamily(const Text& text, std::initializer_list<int> ranks) : text_(text), ranks_(ranks) {}

  /// Parameter `index`, once it is seen to have those axes.
  const Expr& parameter(const Law& law, std::size_t index) const;
  /// The shape that two batches broadcast to.
  Shape joined(const Shape& a, const Shape& b) const;

 private:
  Text text_;
  std::vector<int> ranks_;
};

}  // namespace worldfork
