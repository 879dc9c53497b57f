#include "worldfork/graph/odeint.hpp"

#include "bindings/convert.hpp"
#include "bindings/values/expr.hpp"

namespace worldfork::bindings {

void bind_odeint(nb::module_& m) {
  m.def("odeint", [](nb::handle derivative, nb::handle initial, nb::handle times, double rtol,
                     double atol, std::size_t max_steps) {
    const auto slope = [&](const Expr& y, const Expr& t) {
      return to_expr(derivative(from_expr(y), from_expr(t)));
    };
    return from_expr(odeint(recording_tape(), slope, to_expr(initial), to_expr(times),
                            {.rtol = rtol, .atol = atol, .max_steps = max_steps}));
  });
}

}  // namespace worldfork::bindings
