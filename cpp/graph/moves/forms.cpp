#include "graph/moves/forms.hpp"

#include <algorithm>
#include <numeric>

namespace worldfork::moves {
namespace {

constexpr Form kUnknown{.free = false, .affine = false, .copy = false};

Form monomial(double power, bool gated) {
  return {.free = false, .affine = false, .copy = false, .power = power, .gated = gated};
}

Form added(const Form& a, const Form& b) {
  if (a.free && b.free) return {};
  Form sum =
      a.power && a.power == b.power && !a.gated && !b.gated ? monomial(*a.power, false) : kUnknown;
  sum.affine = a.affine && b.affine;
  return sum;
}

Form multiplied(const Form& a, const Form& b) {
  if (a.free || b.free) {
    Form product = a.free ? b : a;
    product.copy = product.free;
    return product;
  }
  return a.power && b.power && !a.gated && !b.gated ? monomial(*a.power + *b.power, false)
                                                    : kUnknown;
}

Form raised(const Form& a, double exponent) {
  if (a.free) return a;
  return a.power ? monomial(*a.power * exponent, a.gated) : kUnknown;
}

/// One or the other, by a test that is free.
Form chosen(const Form& a, const Form& b) {
  if (a.free && b.free) return {};
  const bool agree = a.free || b.free || a.power == b.power;
  return {.free = false,
          .affine = a.affine && b.affine,
          .copy = a.copy && b.copy,
          .power = !agree   ? std::nullopt
                   : a.free ? b.power
                            : a.power,
          .gated = a.free || b.free || a.gated || b.gated};
}

}  // namespace

Forms::Forms(const Cone& cone, const Indices& places) : cone_(cone), forms_(cone.slots()) {
  for (const std::uint32_t place : places) {
    forms_[cone.slot({cone.wiring().tape()->inputs()[0], place})] = {.free = false, .power = 1};
  }
  for (const Cone::Part& part : cone.parts()) {
    if (cone.wiring().node(part.node).op == Op::Input) continue;
    for (std::size_t slot = part.first_slot; const std::uint32_t position : part.positions) {
      forms_[slot++] = infer({part.node, position});
    }
  }
}

Form Forms::infer(Element element) {
  const Wiring& wiring = cone_.wiring();
  const Op op = wiring.node(element.node).op;
  std::vector<Form>& x = sources_;
  x.clear();
  wiring.for_each_source(element, [&](Element source) { x.push_back(of(source)); });
  if (op == Op::Gather && x[0].free) {
    return tables_(wiring, element, [&] {
      std::optional<Form> any;
      wiring.for_each_entry(
          element, [&](Element entry) { any = any ? chosen(*any, of(entry)) : of(entry); });
      return any.value_or(Form{});
    });
  }
  if (std::ranges::all_of(x, &Form::free)) return {};
  switch (op) {
    case Op::Negate:
      return multiplied(x[0], {});
    case Op::Add:
    case Op::Subtract:
    case Op::Sum:
    case Op::Cumsum:
      return std::accumulate(x.begin() + 1, x.end(), multiplied(x[0], {}), added);
    case Op::Multiply:
    case Op::MatMul: {
      Form total = multiplied(x[0], x[1]);
      for (std::size_t k = 2; k < x.size(); k += 2)
        total = added(total, multiplied(x[k], x[k + 1]));
      return total;
    }
    case Op::Divide:
      return multiplied(x[0], raised(x[1], -1));
    case Op::Sqrt:
      return raised(x[0], 0.5);
    case Op::Pow: {
      const Element exponent = wiring.operand(element.node, 1, element.position);
      return wiring.is_constant(exponent) ? raised(x[0], wiring.constant(exponent)) : kUnknown;
    }
    case Op::Where:
      return x[0].free ? chosen(x[1], x[2]) : kUnknown;
    default:
      return kUnknown;
  }
}

}  // namespace worldfork::moves
