// Conversions that every part of the extension module shares.
#pragma once

#include <utility>
#include <vector>

#include "bindings/bindings.hpp"
#include "worldfork/core/address.hpp"
#include "worldfork/core/monitor.hpp"
#include "worldfork/expr/expr.hpp"

namespace worldfork::bindings {

/// A string, an integer, or a tuple of those.
Address to_address(nb::handle name);
/// A string for one word, otherwise a tuple.
nb::object from_address(const Address& address);

/// A copy of a number or of anything array-like. None, masked entries and nulls become NaN.
Array to_array(nb::handle value);
/// A float, int or bool for a scalar, otherwise a new NumPy array.
nb::object from_array(const Array& array);
Shape to_shape(nb::handle shape);
nb::tuple from_shape(const Shape& shape);

/// The items of a dictionary from names to values.
std::vector<std::pair<Address, Array>> to_site_values(nb::handle mapping);

/// As `to_array`, but a symbolic value, or a sequence that holds one, stays symbolic.
Expr to_expr(nb::handle value);
/// As `from_array` if concrete, otherwise a Python `Expr`.
nb::object from_expr(const Expr& value);

/// Takes the interpreter lock, lets Ctrl-C through, and calls `callback(done, total)` unless None.
OnProgress to_progress(nb::handle callback);
bool is_keyboard_interrupt(const std::exception_ptr& thrown);

}  // namespace worldfork::bindings
