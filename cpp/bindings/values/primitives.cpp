// The operations from which worldfork._symbolic and worldfork.math compose NumPy's functions. Each
// takes concrete or symbolic values.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <array>
#include <optional>
#include <vector>

#include "bindings/convert.hpp"
#include "bindings/values/expr.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/expr/lu.hpp"

namespace worldfork::bindings {
namespace {

struct Primitives {};

nb::object apply_elementwise(Op op, const nb::args& arguments, std::size_t arity) {
  if (arguments.size() != arity) throw nb::type_error("wrong number of operands");
  std::array<Expr, 3> values;
  std::array<const Expr*, 3> operands{};
  for (std::size_t i = 0; i < arity; ++i) operands[i] = &(values[i] = to_expr(arguments[i]));
  return from_numpy(numpy_elementwise(op, std::span(operands).first(arity)));
}

nb::dict elementwise_table() {
  nb::dict table;
  const auto add = [&](const char* name, Op op, std::size_t arity) {
    table[name] = nb::cpp_function(
        [=](const nb::args& arguments) { return apply_elementwise(op, arguments, arity); });
  };
#define WORLDFORK_UNARY(Name, function, result) add(#function, Op::Name, 1);
#define WORLDFORK_BINARY(Name, function, result) add(#function, Op::Name, 2);
#define WORLDFORK_TERNARY(Name, function, result) add(#function, Op::Name, 3);
  WORLDFORK_UNARY_OPS(WORLDFORK_UNARY)
  WORLDFORK_BINARY_OPS(WORLDFORK_BINARY)
  WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)
#undef WORLDFORK_UNARY
#undef WORLDFORK_BINARY
#undef WORLDFORK_TERNARY
  return table;
}

/// `x[key]` if the key is one concrete integer in range for each axis.
std::optional<nb::object> element(const Expr& x, nb::handle key) {
  const bool tuple = PyTuple_Check(key.ptr());
  if ((tuple ? PyTuple_GET_SIZE(key.ptr()) : 1) != x.shape().rank()) return {};
  std::int64_t position = 0;
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    const nb::handle part = tuple ? PyTuple_GET_ITEM(key.ptr(), axis) : key.ptr();
    std::int64_t index = 0;
    if (PyBool_Check(part.ptr()) || PySequence_Check(part.ptr()) || nb::isinstance<Expr>(part) ||
        !PyIndex_Check(part.ptr()) || !nb::try_cast(part, index)) {
      return {};
    }
    const std::int64_t extent = x.shape()[axis];
    if (index < -extent || index >= extent) return {};
    position = position * extent + (index < 0 ? index + extent : index);
  }
  return from_numpy(gather(x, position));
}

nb::object gather_positions(nb::handle source, nb::handle positions) {
  const Expr x = to_expr(source);
  const Expr index = to_expr(positions);
  refuse_rounded(std::array{&x, &index});
  bool identity = index.is_concrete() && index.size() == x.size();
  for (std::size_t i = 0; identity && i < x.size(); ++i) {
    identity = index.array()[i] == static_cast<double>(i);
  }
  return from_numpy(identity ? x.reshaped(index.shape()) : gather(x, index));
}

nb::object join(const nb::iterable& pieces) {
  std::vector<Expr> flat;
  for (const nb::handle piece : pieces) {
    const Expr value = to_expr(piece);
    flat.push_back(value.reshaped({static_cast<std::int64_t>(value.size())}));
  }
  refuse_rounded(flat);
  return from_numpy(concatenate(flat));
}

/// Whole numbers are truncated, as by `astype`.
nb::object convert(nb::handle value, char kind) {
  const Expr x = to_expr(value);
  if (kind == 'b') return from_numpy(x.dtype() == DType::Bool ? x : x != 0);
  if (kind == 'f') return from_numpy(x.as(DType::Real));
  return from_numpy((x.dtype() == DType::Real ? trunc(x) : x).as(DType::Int));
}

template <Expr (*function)(const Expr&, int)>
nb::object along(nb::handle x, int axis) {
  return from_numpy(function(to_expr(x), axis));
}

template <Expr (*function)(const Expr&, const Expr&)>
nb::object of_two(nb::handle a, nb::handle b) {
  const std::array operands{to_expr(a), to_expr(b)};
  refuse_rounded(operands);
  return from_numpy(function(operands[0], operands[1]));
}

}  // namespace

void bind_primitives(nb::module_& m) {
  nb::class_<Primitives>(m, "Primitives")
      .def_static("elementwise", elementwise_table)
      .def_static("array", [](nb::handle x) { return from_numpy(to_expr(x)); })
      .def_static("item", [](nb::handle x) { return from_expr(to_expr(x).reshaped({})); })
      .def_static("convert", convert)
      .def_static("element", element, nb::arg(), nb::arg().none())
      .def_static("gather", gather_positions)
      .def_static("join", join)
      .def_static("sum", along<sum>)
      .def_static("product", along<product>)
      .def_static("max", along<max>)
      .def_static("logsumexp", along<logsumexp>)
      .def_static("cumsum", along<cumsum>)
      .def_static("matmul", of_two<matmul>)
      .def_static("solve_lower", of_two<solve_lower>)
      .def_static("solve", of_two<solve>)
      .def_static("signed_log_determinant",
                  [](nb::handle x) { return from_numpy(signed_log_determinant(to_expr(x))); })
      .def_static("cholesky", [](nb::handle x) { return from_numpy(cholesky(to_expr(x))); })
      .def_static("position",
                  [](const Expr& index, std::int64_t extent) {
                    return from_numpy(recorder_of(index).position(index, extent, model_location()));
                  })
      .def_static("constant_like",
                  [](const Expr& like, nb::handle value) {
                    const Expr x = to_expr(value);
                    refuse_rounded(std::array{x, like.as(DType::Int)});
                    return from_numpy({like.tape(), x.node_on(*like.tape()), x.shape(), x.dtype()});
                  })
      .def_static("assign", [](Expr& target, const Expr& value) { target = value; })
      .def_static("refuse", refuse,
                  nb::sig("def refuse(value: Expr, reason: str, /) -> typing.NoReturn"));
}

}  // namespace worldfork::bindings
