#include "bindings/runs/tap.hpp"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <map>

#include "bindings/convert.hpp"
#include "bindings/values/expr.hpp"
#include "graph/lanes/steps.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::bindings {

using lanes::Uses;

/// The inputs that all particles share, at their values of this push.
struct Tap::Shared {
  explicit Shared(std::shared_ptr<Tape> source) : tape(source), values(std::move(source)) {}

  /// Whether `x` depends on nothing else.
  bool covers(const Expr& x) {
    if (x.tape() != tape || tape->closed()) return false;
    for (auto id = static_cast<NodeId>(covered.size()); id <= x.node(); ++id) {
      const auto is_covered = [&](NodeId operand) { return covered[operand]; };
      covered.push_back((*tape)[id].op != Op::Input &&
                        std::ranges::all_of(tape->operands(id), is_covered));
    }
    return covered[x.node()];
  }

  void add(const Expr& input, const Array& value) {
    covers(input);
    covered[input.node()] = true;
    values.bind(input.node(), value);
  }

  /// Gives the site its address at this push, and notes the pattern of that.
  void resolve(Site& site) {
    Address address = uses.resolve(site.address, values);
    if (address == site.address) return;
    for (const Part& part : address.parts()) {
      if (part.is_word() || part.number() >= Uses::kFirstMark) continue;
      tape->refuse(at_model_line("names the sites of a scan by the time"));
    }
    uses.patterns.emplace(address, site.address);
    site.address = std::move(address);
  }

  /// NumPy computes with an entry of a narrow array in that type, until it meets a latent. So each
  /// such result is assumed to be one that a double gives too, and none is kept for the next push.
  void check_narrow(const nb::list& kept) {
    const auto end = static_cast<NodeId>(tape->size());
    for (NodeId id = narrow.empty() ? end : narrow.begin()->first; id < end; ++id) {
      const auto operands = tape->operands(id);
      const auto source =
          std::ranges::find_if(operands, [&](NodeId x) { return narrow.contains(x); });
      const Expr result(tape, id, {(*tape)[id].size});
      if (source == operands.end() || !covers(result)) continue;
      const Op op = (*tape)[id].op;
      const Interval exact = narrow[id] = narrow.at(*source);
      if (op == Op::Gather) continue;
      const Expr fits = all(result >= exact.low && result <= exact.high);
      if (values(fits).item() == 0) refuse_narrow();
      uses.assumptions.emplace_back(fits, 1);
    }
    for (const nb::handle leaf : kept) {
      if (nb::isinstance<Expr>(leaf) && narrow.contains(nb::cast<const Expr&>(leaf).node())) {
        refuse_narrow();
      }
    }
  }
  [[noreturn]] void refuse_narrow() const {
    tape->refuse("the model computes with an entry of an array in fewer than 64 bits");
  }

  std::map<NodeId, Interval> narrow;  // with the results that their type holds exactly
  std::shared_ptr<Tape> tape;
  Substitution values;
  std::vector<bool> covered;  // by node
  Uses uses;
};

namespace {

Tap::Shared* shared_inputs() {
  const Run* run = Run::current();
  return run != nullptr && run->tap != nullptr ? run->tap->shared.get() : nullptr;
}

void add_families(nb::list& names, const Selector& selector) {
  for (const Address& name : selector.mentioned()) names.append(from_address(name.family()));
}

}  // namespace

Tap::Tap() = default;
Tap::~Tap() = default;

Expr Tap::visit(Run& run, Site site) {
  if (past.is_none()) return pass_on(run, std::move(site));
  const bool sample = site.kind == SiteKind::Sample;
  const nb::object value = remembered([&] {
    const Expr drawn = pass_on(run, std::move(site));
    return sample && !run.stopped() ? from_expr(drawn) : nb::none();
  });
  return value.is_none() ? Expr() : to_expr(value);
}

Expr Tap::pass_on(Run& run, Site site) {
  if (std::exchange(barrier_due, false)) {
    run.visit(factor_site({".barrier", barriers_++}, site.location, 0.0, true));
    if (run.stopped()) return {};
  }
  if (shared) shared->resolve(site);
  if (!unseen.is_none()) nb::borrow<nb::set>(unseen).discard(from_address(site.address.family()));
  if (site.kind == SiteKind::Observe && !on_forecast.is_none()) {
    const Shape batch = site.batch_shape();
    const Expr drawn =
        run.visit(sample_site(std::move(site.address), site.location, site.law, batch));
    const nb::object observed = std::move(observed_);
    if (!run.stopped() && observed.is_valid() && site.missing == batch.size())
      on_forecast(observed, from_expr(drawn));
    return {};
  }
  if (!on_forecast.is_none()) site.proposal = {};  // it looks at data, and there are none
  if (defers) barrier_due = std::exchange(site.barrier, false);
  return run.visit(std::move(site));
}

nb::object Tap::once(const std::function<nb::object()>& action) {
  if (moves) fail(Cause::Unsupported, "a live model with rejuvenate would repeat a wf.effect");
  return remembered(action);
}

nb::object Tap::remembered(const std::function<nb::object()>& action) {
  if (past.is_none()) return action();
  if (next_ < nb::len(past)) return past[next_++];
  nb::object result = action();
  if (result.is_valid()) nb::borrow<nb::list>(past).append(result);
  ++next_;
  return result;
}

Location Tap::location() const { return in_library ? model_location() : caller_location(); }

void Tap::number(Address& address) const {
  if (push) address.append(Part(*push));
}

void Tap::check_generator() const {
  if (past.is_none() && !moves) return;
  fail(Cause::Unsupported, "a live model ",
       moves ? "with rejuvenate" : "that runs from the top at each push",
       " cannot use wf.rng(): draw with wf.sample");
}

nb::object Tap::compile(std::shared_ptr<const Graph> graph) const {
  return nb::cast(new lanes::RecordedStep(std::move(graph), shared ? shared->uses : Uses()),
                  nb::rv_policy::take_ownership);
}

std::optional<std::int64_t> counter_mark(nb::handle name) {
  Tap::Shared* shared = shared_inputs();
  if (shared == nullptr || !nb::isinstance<Expr>(name) || Run::current()->naming.alteration)
    return {};
  const auto& x = nb::cast<const Expr&>(name);
  if (x.dtype() != DType::Int || x.shape().rank() > 0 || !shared->covers(x)) return {};
  shared->uses.counters.push_back(x);
  return Uses::kFirstMark + std::ssize(shared->uses.counters) - 1;
}

nb::object assume(const Expr& x, std::string_view method) {
  Tap::Shared* shared = shared_inputs();
  if (shared == nullptr || x.shape().rank() > 0 || !shared->covers(x)) return {};
  const Expr read = method == "__bool__" ? x != 0.0 : x;
  const Array found = shared->values(read).array();
  shared->uses.assumptions.emplace_back(read, found.item());
  nb::object value = from_array(found);
  return method != "__reduce_ex__" && nb::hasattr(value, method.data()) ? value : nb::object();
}

void bind_tap(nb::module_& m) {
  const nb::class_<lanes::RecordedStep> step(m, "RecordedStep");
  nb::class_<Tap>(m, "Tap")
      .def(nb::init<>())
      .def_rw("past", &Tap::past, nb::for_setter(nb::arg().none()))
      .def_rw("on_forecast", &Tap::on_forecast, nb::for_setter(nb::arg().none()))
      .def_rw("unseen", &Tap::unseen, nb::for_setter(nb::arg().none()))
      .def_rw("push", &Tap::push, nb::for_setter(nb::arg().none()))
      .def_rw("moves", &Tap::moves)
      .def_rw("defers", &Tap::defers)
      .def_rw("in_library", &Tap::in_library)
      .def_ro("barrier_due", &Tap::barrier_due)
      .def("share",
           [](Tap& self, const Expr& input, nb::handle value) {
             if (!self.shared) self.shared = std::make_unique<Tap::Shared>(input.tape());
             self.shared->add(input, to_array(value));
           })
      .def("check_narrow",
           [](Tap& self, const nb::list& kept) {
             if (self.shared) self.shared->check_narrow(kept);
           })
      .def("__enter__", [](Tap& self) { Run::current_or_forward("online").tap = &self; })
      .def(
          "__exit__",
          [](Tap& self, const nb::args& /*error*/) {
            if (Run* run = Run::current(); run != nullptr && run->tap == &self) run->tap = nullptr;
          },
          nb::sig("def __exit__(self, *error: object) -> None"));
  m.def("mentioned_families", [](const Selector& selector) {
    nb::list names;
    add_families(names, selector);
    return names;
  });
  m.def("mentioned_families", [](const Policy& policy) {
    nb::list names;
    for (const Rule& rule : policy.rules) add_families(names, rule.where);
    return names;
  });
  m.def("note_narrow", [](const Expr& entries, double low, double high) {
    Tap::Shared* shared = shared_inputs();
    if (shared != nullptr && shared->covers(entries)) shared->narrow[entries.node()] = {low, high};
  });
  m.def("name_part", [](nb::handle index) { return to_address(index).parts().at(0).number(); });
}

}  // namespace worldfork::bindings
