// Weights, lanes and other lists of numbers, to and from NumPy.
#pragma once

#include <vector>

#include "bindings/convert.hpp"

namespace worldfork::bindings {

template <class Range>
nb::object from_numbers(const Range& numbers) {
  return from_array(Array(std::vector<double>(numbers.begin(), numbers.end())));
}

template <class Number = double>
std::vector<Number> to_numbers(nb::handle numbers) {
  const Array array = to_array(numbers);
  return {array.elements().begin(), array.elements().end()};
}

}  // namespace worldfork::bindings
