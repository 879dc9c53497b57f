// Python code that a graph calls without recording it: blocks, and elementwise functions.
#include "worldfork/dist/block.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "bindings/convert.hpp"
#include "bindings/values/custom_law.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::bindings {
namespace {

/// A Python function that native code may copy, call and drop without the interpreter lock.
class Callback {
 public:
  Callback(const char* name, nb::handle function)
      : name_(name), function_(function.inc_ref().ptr(), [](PyObject* object) {
          const nb::gil_scoped_acquire lock;
          Py_DECREF(object);
        }) {}

  nb::object operator()(const auto& argument) const {
    return nb::handle(function_.get())(argument);
  }
  nb::object at(Block::Vector x) const { return (*this)(from_array(Array(x))); }

  double number(nb::handle result) const {
    const Array value = numeric(result);
    if (value.size() != 1) {
      fail(Cause::Data, "a Block's ", name_, " gave a log density of shape ", value.shape(),
           ", where one number is needed");
    }
    return value[0];
  }

  void copy_vector(nb::handle result, std::span<double> out) const {
    const Array value = numeric(result);
    if (value.size() != out.size() || value.shape().rank() > 1) {
      fail(Cause::Data, "a Block's ", name_, " gave shape ", value.shape(),
           ", where a vector of size ", out.size(), " is needed");
    }
    std::ranges::copy(value.elements(), out.begin());
  }

 private:
  Array numeric(nb::handle result) const {
    if (result.is_none()) fail(Cause::Data, "a Block's ", name_, " returned None");
    return to_array(result);
  }

  const char* name_;
  std::shared_ptr<PyObject> function_;
};

std::function<double(Block::Vector)> scorer(const char* name, nb::handle function) {
  if (function.is_none()) return {};
  return [call = Callback(name, function)](Block::Vector x) {
    const Detached detached;
    return call.number(call.at(x));
  };
}

Law block_law(std::size_t size, nb::handle log_density, nb::handle gradient,
              nb::handle value_and_gradient, nb::handle sample, nb::handle sample_log_density,
              nb::handle low, nb::handle high) {
  Block block{.size = size,
              .log_density = scorer("log_density", log_density),
              .sample_log_density = scorer("sample_log_density", sample_log_density),
              .low = to_expr(low).array(),
              .high = to_expr(high).array(),
              .concurrent = false};
  if (!gradient.is_none()) {
    block.gradient = [call = Callback("gradient", gradient)](Block::Vector x,
                                                             std::span<double> out) {
      const Detached detached;
      call.copy_vector(call.at(x), out);
    };
  }
  if (!value_and_gradient.is_none()) {
    block.value_and_gradient = [call = Callback("value_and_gradient", value_and_gradient)](
                                   Block::Vector x, std::span<double> out) {
      const Detached detached;
      const nb::object pair = call.at(x);
      if (!(nb::isinstance<nb::tuple>(pair) || nb::isinstance<nb::list>(pair)) ||
          nb::len(pair) != 2) {
        fail(Cause::Data, "a Block's value_and_gradient must return both, as a pair");
      }
      call.copy_vector(pair[1], out);
      return call.number(pair[0]);
    };
  }
  if (!sample.is_none()) {
    block.sample = [call = Callback("sample", sample)](Rng& rng, std::span<double> out) {
      const Detached detached;
      call.copy_vector(call(nb::module_::import_("numpy.random").attr("default_rng")(rng())), out);
    };
  }
  return block.law();
}

/// A pure elementwise function of a list of equally long vectors, with slopes from one-sided
/// differences. Hamiltonian chains stay exact, since they accept on the values alone.
class Differenced final : public Function {
 public:
  explicit Differenced(nb::handle function) : call_("function", function) {}

  std::string_view name() const override { return "SciPy"; }
  bool concurrent() const override { return false; }
  void evaluate(Operands operands, std::span<double> result) const override {
    const Detached detached;
    nb::list arguments;
    for (const auto operand : operands) arguments.append(from_array(Array(operand)));
    call_.copy_vector(call_(arguments), result);
  }

  void pull_back(Operands operands, std::span<const double> result,
                 std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const override {
    constexpr double kStep = 0x1p-26;  // relative, and towards zero, so that the sign is kept
    std::vector<double> moved(result.size());
    std::vector<double> there(result.size());
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (adjoints[k].empty()) continue;
      std::ranges::transform(operands[k], moved.begin(),
                             [](double x) { return x == 0 ? kStep : x * (1 - kStep); });
      std::vector<std::span<const double>> changed(operands.begin(), operands.end());
      changed[k] = moved;
      evaluate(changed, there);
      for (std::size_t i = 0; i < result.size(); ++i) {
        const double slope = (there[i] - result[i]) / (moved[i] - operands[k][i]);
        if (std::isfinite(slope)) adjoints[k][i] += result_adjoint[i] * slope;
      }
    }
  }

 private:
  Callback call_;
};

nb::object call_elementwise(nb::handle function, const nb::list& arguments) {
  std::vector<Expr> operands;
  Shape shape;
  for (const nb::handle argument : arguments)
    shape = broadcast(shape, operands.emplace_back(to_expr(argument)).shape());
  for (Expr& operand : operands) operand = broadcast_to(operand, shape);
  return from_expr(call(std::make_shared<Differenced>(function), operands, shape));
}

}  // namespace

void bind_block(nb::module_& m) {
  using nb::literals::operator""_a;
  m.def("block_law", &block_law, "size"_a, "log_density"_a.none(), "gradient"_a.none(),
        "value_and_gradient"_a.none(), "sample"_a.none(), "sample_log_density"_a.none(), "low"_a,
        "high"_a);
  m.def("call_elementwise", &call_elementwise, "function"_a, "arguments"_a);
}

}  // namespace worldfork::bindings
