#include "bindings/values/expr.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <exception>
#include <optional>
#include <vector>

#include "bindings/convert.hpp"
#include "bindings/runs/recording.hpp"
#include "bindings/runs/tap.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

constexpr double kExact = 0x1p53;

/// One side of an operator.
struct Operand {
  Expr value;
  bool numpy;  ///< False for a Python number.
};

/// Nothing for a type whose own operator should be tried. Lists count only beside NumPy's types.
std::optional<Operand> to_operand(nb::handle x, bool lists) {
  PyObject* object = x.ptr();
  if (PyFloat_Check(object)) return Operand{PyFloat_AS_DOUBLE(object), !PyFloat_CheckExact(object)};
  if (const Expr* value = nullptr; !x.is_none() && nb::try_cast(x, value, false)) {
    return Operand{*value, value->shape().rank() > 0 || nb::isinstance<NumpyScalar>(x)};
  }
  if (PyLong_Check(object)) return Operand{to_expr(x), false};
  if (std::string_view(Py_TYPE(object)->tp_name).ends_with("NAType")) return Operand{kNaN, false};
  const bool sequence = PyList_Check(object) || PyTuple_Check(object) || PyRange_Check(object);
  if (sequence ? lists : nb::hasattr(x, "__array__")) return Operand{to_expr(x), true};
  return {};
}

std::optional<std::array<Operand, 2>> to_operands(nb::handle a, nb::handle b) {
  std::optional<Operand> left = to_operand(a, false);
  std::optional<Operand> right = to_operand(b, left && left->numpy);
  if (!left && right && right->numpy) left = to_operand(a, true);
  if (!left || !right) return {};
  return std::array{std::move(*left), std::move(*right)};
}

nb::object wrap(Expr value, bool numpy) {
  return numpy ? from_numpy(std::move(value)) : nb::cast(std::move(value));
}

/// Runs the body of a type slot, and lets nanobind turn its exception into Python's.
template <class Body>
PyObject* slot(Body body) noexcept {
  try {
    return body().release().ptr();
  } catch (...) {
    const std::exception_ptr error = std::current_exception();
    return PyObject_CallNoArgs(nb::cpp_function([&] { std::rethrow_exception(error); }).ptr());
  }
}

Expr as_number(const Expr& x) { return x.dtype() == DType::Bool ? x.as(DType::Int) : x; }

/// An integer power is an integer only if the exponent is not negative.
bool stays_whole(const Expr& exponent) {
  if (exponent.dtype() == DType::Real) return false;
  return (exponent.is_concrete() ? exponent.item() : bounds_of(exponent).low) >= 0;
}

/// Whether it matters that an operand is a rounded integer, if the other is exact.
bool needs_every_digit(Op op) {
  static constexpr std::array kSafe{Op::Less, Op::LessEqual, Op::Equal, Op::NotEqual, Op::Divide};
  return std::ranges::find(kSafe, op) == kSafe.end();
}

Expr python_binary(Op op, const Expr& a, const Expr& b) {
  const Expr left = op == Op::Pow && !stays_whole(b) ? a.as(DType::Real) : as_number(a);
  if (needs_every_digit(op)) refuse_rounded(std::array{&left, &b});
  return elementwise(op, std::array{&left, &b});
}

bool is_exact(const Expr& x) {
  const Interval known = bounds_of(x);
  return known.low > -kExact && known.high < kExact;
}

/// Python's integers are exact at any size. The runs fail in which the graph has rounded this one.
void check_exact(const Expr& x) {
  // A power of integers is real here unless its exponent is known not to be negative.
  if (x.is_concrete() || (x.dtype() != DType::Int && (*x.tape())[x.node()].op != Op::Pow)) return;
  if (const nb::object fits = assume(x * x < kExact * kExact, "__bool__"); fits.is_valid()) {
    if (!nb::bool_(fits)) refuse(x, "needs the last digits of a huge integer");
  } else if (recording_tape() == x.tape()) {
    recorder_of(x).position(x, static_cast<std::int64_t>(kExact), model_location());
  }
}

/// Whether Python raises for operands that a run may well have. A real divisor is hardly ever zero.
bool may_raise(Op op, const Expr& right) {
  if (op == Op::Pow) {
    return right.is_concrete() ? right.item() < 0 || right.item() != floor(right.item())
                               : !stays_whole(right);
  }
  return (op == Op::Divide || op == Op::FloorDivide || op == Op::Mod) && !right.is_concrete() &&
         right.dtype() != DType::Real;
}

template <Op op>
PyObject* binary(PyObject* a, PyObject* b) {
  return slot([&]() -> nb::object {
    const auto operands = to_operands(a, b);
    if (!operands) return nb::not_implemented();
    const auto& [left, right] = *operands;
    if (op == Op::Mod && right.value.dtype() != DType::Real) check_exact(left.value);
    if constexpr (op == Op::Equal || op == Op::NotEqual) {
      const bool whole = std::max(left.value.dtype(), right.value.dtype()) == DType::Int;
      if (whole && !is_exact(left.value) && !is_exact(right.value)) {
        check_exact(left.value.is_concrete() ? right.value : left.value);
      }
    }
    if (left.numpy || right.numpy) {
      return from_numpy(numpy_elementwise(op, std::array{&left.value, &right.value}));
    }
    Expr result = python_binary(op, left.value, right.value);
    if (may_raise(op, right.value)) note_partial(result);
    return nb::cast(std::move(result));
  });
}

PyObject* power(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? binary<Op::Pow>(a, b) : Py_NewRef(Py_NotImplemented);
}

/// `&`, `|` and `^`, of values that are 0 or 1.
template <Op op>
PyObject* bitwise(PyObject* a, PyObject* b) {
  return slot([&]() -> nb::object {
    const auto operands = to_operands(a, b);
    if (!operands) return nb::not_implemented();
    const auto& [left, right] = *operands;
    const DType dtype = std::max(left.value.dtype(), right.value.dtype());
    if (dtype == DType::Real) return nb::not_implemented();
    if (dtype == DType::Int) {
      const Expr& latent = left.value.is_concrete() ? right.value : left.value;
      for (const Operand& operand : *operands) {
        const Interval known = bounds_of(operand.value);
        if (!(known.low >= 0 && known.high <= 1)) {
          refuse(latent, "takes the bits of a latent integer; use arithmetic or comparisons");
        }
      }
    }
    return wrap(elementwise(op, std::array{&left.value, &right.value}).as(dtype),
                left.numpy || right.numpy);
  });
}

PyObject* compare(PyObject* a, PyObject* b, int relation) {
  switch (relation) {
    case Py_LT:
      return binary<Op::Less>(a, b);
    case Py_LE:
      return binary<Op::LessEqual>(a, b);
    case Py_GT:
      return binary<Op::Less>(b, a);
    case Py_GE:
      return binary<Op::LessEqual>(b, a);
    case Py_EQ:
      return binary<Op::Equal>(a, b);
    default:
      return binary<Op::NotEqual>(a, b);
  }
}

template <Op op>
PyObject* unary(PyObject* self) {
  return slot([&] {
    const Operand x = *to_operand(self, false);
    const Expr value = x.numpy ? x.value : as_number(x.value);
    return wrap(numpy_elementwise(op, std::array{&value}), x.numpy);
  });
}

PyObject* positive(PyObject* self) {
  return slot([&] {
    const Operand x = *to_operand(self, false);
    return wrap(as_number(x.value), x.numpy);
  });
}

PyObject* invert(PyObject* self) {
  return slot([&] {
    const Operand x = *to_operand(self, false);
    if (x.value.dtype() == DType::Real) throw nb::type_error("bad operand type for unary ~: float");
    const bool logical = x.numpy && x.value.dtype() == DType::Bool;
    return wrap(logical ? !x.value : -1 - x.value, x.numpy);
  });
}

template <class Function>
PyType_Slot entry(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

void bind_refusals(nb::class_<Expr>& type) {
  const auto refusal = [&](const char* name, const char* reason) {
    type.def(name, [name, reason](const Expr& x, const nb::args& arguments) -> nb::object {
      const nb::object known = assume(x, name);
      if (!known.is_valid()) refuse(x, reason);
      return known.attr(name)(*arguments);
    });
  };
  refusal("__bool__",
          "needs the truth of a latent where no mask can stand for it; use an if statement, a "
          "conditional expression or np.where");
  refusal("__float__",
          "gives a latent to code that needs a plain float; use the functions of math, NumPy or "
          "wf.math");
  refusal("__int__", "gives a latent to code that needs a plain int; use np.floor");
  refusal("__index__",
          "takes a size, a slice or an address from a latent; use the largest size, with a mask");
  refusal("__hash__", "hashes a latent; look it up in a list, an array or a dict");
  for (const char* name : {"__repr__", "__format__", "__reduce_ex__"}) {
    refusal(name, "prints, formats or pickles a latent; keep it with wf.deterministic instead");
  }
}

}  // namespace

nb::object from_numpy(Expr value) {
  if (value.is_concrete()) {
    nb::object result = from_expr(value);
    if (value.shape().rank() > 0) return result;
    return nb::module_::import_("numpy").attr("asarray")(result)[nb::tuple()];
  }
  if (value.shape().rank() > 0) return nb::cast(std::move(value));
  return nb::cast(NumpyScalar{std::move(value)});
}

bool is_rounded(const Expr& x) {
  const auto is_huge = [](double element) { return abs(element) >= kExact; };
  return x.dtype() == DType::Int && x.is_concrete() &&
         std::ranges::any_of(x.array().elements(), is_huge);
}

void refuse_rounded(std::span<const Expr* const> operands) {
  const auto latent = std::ranges::find_if_not(operands, &Expr::is_concrete);
  const auto is_real = [](const Expr* x) { return x->dtype() == DType::Real; };
  if (latent == operands.end() || std::ranges::any_of(operands, is_real)) return;
  for (const Expr* x : operands) {
    if (is_rounded(*x)) {
      refuse(**latent,
             "works on integers of 2^53 or more, which a graph would round; subtract an origin "
             "from them first, or convert them to floats");
    }
  }
}

void refuse_rounded(std::span<const Expr> operands) {
  if (std::ranges::all_of(operands, &Expr::is_concrete)) return;
  std::vector<const Expr*> pointers;
  pointers.reserve(operands.size());
  for (const Expr& x : operands) pointers.push_back(&x);
  refuse_rounded(pointers);
}

Expr numpy_elementwise(Op op, std::span<const Expr* const> operands) {
  if (needs_every_digit(op)) refuse_rounded(operands);
  if (std::ranges::all_of(operands, [](const Expr* x) { return x->dtype() == DType::Bool; })) {
    if (op == Op::Add) return elementwise(Op::Or, operands);
    if (op == Op::Multiply) return elementwise(Op::And, operands);
    if (op == Op::Negate || op == Op::Subtract) {
      throw nb::type_error("NumPy booleans have no `-`; use `~` or `^`");
    }
    if (op == Op::Abs) return *operands[0];
  }
  return elementwise(op, operands);
}

void refuse(const Expr& value, std::string_view reason) {
  if (value.tape()->closed()) {
    fail(Cause::State,
         "a symbolic value was used after its model was recorded; a model must not store a "
         "latent outside itself: return it, or keep it with wf.deterministic");
  }
  value.tape()->refuse(at_model_line(reason));
}

void bind_expr(nb::module_& m) {
  static const std::array slots{
      entry(Py_nb_add, binary<Op::Add>),
      entry(Py_nb_subtract, binary<Op::Subtract>),
      entry(Py_nb_multiply, binary<Op::Multiply>),
      entry(Py_nb_true_divide, binary<Op::Divide>),
      entry(Py_nb_floor_divide, binary<Op::FloorDivide>),
      entry(Py_nb_remainder, binary<Op::Mod>),
      entry(Py_nb_power, power),
      entry(Py_nb_and, bitwise<Op::And>),
      entry(Py_nb_or, bitwise<Op::Or>),
      entry(Py_nb_xor, bitwise<Op::NotEqual>),
      entry(Py_nb_negative, unary<Op::Negate>),
      entry(Py_nb_absolute, unary<Op::Abs>),
      entry(Py_nb_positive, positive),
      entry(Py_nb_invert, invert),
      entry(Py_tp_richcompare, compare),
      PyType_Slot{0, nullptr},
  };
  nb::class_<Expr> type(m, "Expr", nb::type_slots(slots.data()), nb::is_weak_referenceable(),
                        "A number or an array that depends on latents, while a model is recorded.");
  type.def(nb::init<const Expr&>())
      .def_prop_ro("shape", [](const Expr& x) { return from_shape(x.shape()); })
      .def_prop_ro("ndim", [](const Expr& x) { return x.shape().rank(); })
      .def_prop_ro("size", &Expr::size)
      .def_prop_ro("_kind", [](const Expr& x) { return "bif"[static_cast<int>(x.dtype())]; });
  bind_refusals(type);
  const nb::class_<NumpyScalar, Expr> scalar(m, "NumpyScalar");
}

}  // namespace worldfork::bindings
