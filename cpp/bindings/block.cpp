#include "worldfork/dist/block.hpp"

#include <algorithm>

#include "bindings/convert.hpp"
#include "bindings/custom_law.hpp"
#include "worldfork/core/error.hpp"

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

}  // namespace

void bind_block(nb::module_& m) {
  using nb::literals::operator""_a;
  m.def("block_law", &block_law, "size"_a, "log_density"_a.none(), "gradient"_a.none(),
        "value_and_gradient"_a.none(), "sample"_a.none(), "sample_log_density"_a.none(), "low"_a,
        "high"_a);
}

}  // namespace worldfork::bindings
