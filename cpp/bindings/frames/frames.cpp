#include "bindings/frames/frames.hpp"

#include <algorithm>
#include <utility>

#include "bindings/convert.hpp"
#include "bindings/frames/likeness.hpp"
#include "bindings/runs/run.hpp"
#include "worldfork/trace/shortcut.hpp"

namespace worldfork::bindings {
namespace {

/// A function that has been called this often and has never led to a stop runs as it was written.
constexpr int kMostIdleCalls = 200;
/// A resumable call takes machine stack, which a plain call of Python from Python does not.
constexpr std::size_t kDeepest = 3000;
constexpr std::size_t kDeepestToLeave = 8;

std::vector<int> integers(nb::handle list) {
  std::vector<int> all;
  for (const nb::handle item : list) all.push_back(nb::cast<int>(item));
  return all;
}

bool is_idle(const Routine::Route& route) {
  return !route.open && route.idle_calls >= kMostIdleCalls;
}

void note_call(Routine::Route& route, bool led_there) {
  route.open |= led_there;
  if (!route.open && route.idle_calls < kMostIdleCalls) ++route.idle_calls;
}

/// As `Template.bind`, which is too slow for every call.
nb::object bind(Routine& routine, PyObject* original) {
  const auto* from = reinterpret_cast<PyFunctionObject*>(original);
  if (const auto* last = reinterpret_cast<PyFunctionObject*>(routine.bound.ptr())) {
    if (last->func_globals == from->func_globals && last->func_defaults == from->func_defaults &&
        last->func_kwdefaults == from->func_kwdefaults) {
      return routine.bound;
    }
  }
  nb::object function = checked(PyFunction_New(routine.code.ptr(), from->func_globals));
  auto* to = reinterpret_cast<PyFunctionObject*>(function.ptr());
  const Py_ssize_t size = PyTuple_GET_SIZE(routine.closure.ptr());
  to->func_closure = checked(PyTuple_New(size)).release().ptr();
  for (Py_ssize_t i = 0; i < size; ++i) {
    PyObject* cell = PyTuple_GET_ITEM(routine.closure.ptr(), i);
    if (!PyCell_Check(cell)) cell = PyTuple_GET_ITEM(from->func_closure, PyLong_AsSsize_t(cell));
    PyTuple_SET_ITEM(to->func_closure, i, Py_NewRef(cell));
  }
  to->func_defaults = Py_XNewRef(from->func_defaults);
  to->func_kwdefaults = Py_XNewRef(from->func_kwdefaults);
  if (from->func_closure == nullptr) routine.bound = function;
  return function;
}

/// The `value` of a call of `deterministic`, or None if the call is wrong.
nb::handle recorded_value(PyObject* const* args, std::size_t count, PyObject* keywords) {
  if (count >= 2) return args[1];
  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
    if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, i), "value") == 0) {
      return args[count + i];
    }
  }
  return Py_None;
}

}  // namespace

FramePlan::FramePlan(nb::object plan, Runtime& runtime)
    : python(std::move(plan)),
      runtime(runtime),
      rules(python),
      call(python.attr("call")),
      reenter(python.attr("reenter")),
      partial(nb::module_::import_("functools").attr("partial")),
      context(python.attr("context")) {
  for (std::size_t i = 0; i < sites.size(); ++i)
    sites[i] = nb::object(python.attr("sites")[i]).ptr();
}

Routine& FramePlan::routine(nb::handle function) {
  PyObject* code = PyFunction_GET_CODE(function.ptr());
  const auto known = routines_.find(code);
  if (known != routines_.end()) return known->second;
  Routine routine;
  routine.original = nb::borrow(code);
  if (const nb::object form = python.attr("routine")(function); !form.is_none()) {
    routine.code = form.attr("code");
    routine.closure = form.attr("closure");
    for (const nb::handle point : form.attr("points")) {
      routine.points.push_back({nb::cast<int>(point[0]), nb::cast<bool>(point[1])});
    }
    routine.temporaries = integers(form.attr("temporaries"));
    routine.histories = integers(form.attr("histories"));
    routine.to_site.open = nb::cast<bool>(form.attr("names_site"));
    routine.to_barrier.open = nb::cast<bool>(form.attr("names_barrier"));
  }
  return routines_.emplace(code, std::move(routine)).first->second;
}

bool Frames::may_stop_in(const Routine& routine) const {
  // `wf.condition` makes barriers of samples.
  const bool any_site =
      stops_at_any_site_ || plan_->replays_fail || Run::current()->naming.alteration;
  return !is_idle(any_site ? routine.to_site : routine.to_barrier);
}

nb::object Frames::resumable_form(PyObject* callee, Routine*& routine) {
  static const nb::handle call_name = PyUnicode_InternFromString("__call__");
  if (PyFunction_Check(callee)) {
    Routine& found = plan_->routine(callee);
    if (!found.code.is_valid() || calls_.size() >= kDeepest) return {};
    routine = &found;
    return may_stop_in(found) ? bind(found, callee) : nb::object();
  }
  const auto as_method = [&](PyObject* function, PyObject* self) {
    const nb::object form = resumable_form(function, routine);
    return form.is_valid() ? checked(PyMethod_New(form.ptr(), self)) : form;
  };
  if (PyMethod_Check(callee))
    return as_method(PyMethod_GET_FUNCTION(callee), PyMethod_GET_SELF(callee));
  const nb::handle object = callee;
  if (object.type().is(plan_->partial)) {
    const nb::object form = resumable_form(object.attr("func").ptr(), routine);
    return form.is_valid() ? plan_->partial(form, *object.attr("args"), **object.attr("keywords"))
                           : form;
  }
  if (PyType_HasFeature(Py_TYPE(callee), Py_TPFLAGS_HEAPTYPE) == 0) return {};
  PyObject* method = _PyType_Lookup(Py_TYPE(callee), call_name.ptr());
  return method != nullptr && PyFunction_Check(method) ? as_method(method, callee) : nb::object();
}

PyObject* Frames::call(int point, PyObject* callee, PyObject* const* args, std::size_t count,
                       PyObject* keywords) {
  const auto invoke = [&](PyObject* function) {
    return PyObject_Vectorcall(function, args, count | PY_VECTORCALL_ARGUMENTS_OFFSET, keywords);
  };
  if (!stops_at_barriers_) return invoke(callee);
  const auto& sites = plan_->sites;
  if (std::ranges::find(sites, callee) != sites.end()) {
    const nb::handle result = callee == sites[1] ? recorded_value(args, count, keywords) : Py_None;
    calls_.push_back({point, callee == sites[0] ? Callee::Sample : Callee::OtherSite, nullptr,
                      nb::borrow(result)});
    ++sites_;
    if (callee == sites[2] || callee == sites[3] || Run::current()->naming.alteration) ++barriers_;
  } else {
    Routine* routine = nullptr;
    nb::object form = resumable_form(callee, routine);
    if (routine == nullptr) return invoke(callee);
    if (form.is_valid()) {
      nb::object body = nb::steal(invoke(form.ptr()));
      if (!body.is_valid()) return nullptr;
      calls_.push_back({point, Callee::Resumable, routine, std::move(body)});
      const std::size_t sites_before = sites_, barriers_before = barriers_;
      PyObject* result = run_body(calls_.size() - 1, 0);
      note_call(routine->to_site, sites_ != sites_before);
      note_call(routine->to_barrier, barriers_ != barriers_before);
      return result;
    }
    calls_.push_back({point, Callee::Plain, routine, {}});
  }
  PyObject* result = invoke(callee);
  if (!left_) calls_.pop_back();
  return result;
}

PyObject* Frames::run_body(std::size_t depth, int point) {
  const nb::int_ target(point);
  PyObject* result = PyObject_CallOneArg(calls_[depth].subject.ptr(), target.ptr());
  if (left_) return result;
  // An error on the way back, such as Ctrl-C, leaves the inner calls unentered.
  const nb::object body = std::move(calls_[depth].subject);
  calls_.resize(depth);
  return result;
}

PyObject* Frames::reenter() {
  left_ = false;
  const std::size_t depth = entered_++;
  if (calls_[depth].callee == Callee::Resumable) return run_body(depth, calls_[depth + 1].point);
  Call site = std::move(calls_.back());
  calls_.pop_back();
  if (Run& run = *Run::current(); run.stopped()) return run.raise_abandoned().release().ptr();
  if (site.callee == Callee::OtherSite) return site.subject.release().ptr();
  return from_expr(dynamic_cast<Shortcut&>(plan_->runtime).answer()).release().ptr();
}

void Frames::set_result(nb::object result) {
  if (calls_.empty() || calls_.back().routine != nullptr) return;
  calls_.back().callee = Callee::OtherSite;
  calls_.back().subject = std::move(result);
}

bool Frames::prepare_to_park() {
  if (calls_.empty() || midway_) return false;
  if (calls_.back().routine != nullptr) {
    for (const Call& call : calls_) {
      if (call.routine != nullptr)
        call.routine->to_site.open = call.routine->to_barrier.open = true;
    }
    return false;
  }
  // The site may have been reached from Python code that another site called.
  PyFrameObject* frame = PyEval_GetFrame();
  if (frame == nullptr || calls_.size() < 2) return false;
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  return code.is(PyFunction_GET_CODE(calls_[calls_.size() - 2].subject.ptr()));
}

bool Frames::has_cleanup() const {
  for (std::size_t depth = 1; depth < calls_.size(); ++depth) {
    if (calls_[depth - 1].routine->points[calls_[depth].point - 1].has_cleanup) return true;
  }
  return false;
}

bool Frames::can_leave() const { return calls_.size() <= kDeepestToLeave && !has_cleanup(); }

void Frames::leave() {
  left_ = true;
  entered_ = 0;
}

Frames Frames::copy(Copier& copier, std::string& obstacle) {
  for (const Call& call : calls_) {
    if (call.callee != Callee::Resumable) continue;
    PyObject* cells = PyFunction_GET_CLOSURE(call.subject.ptr());
    for (const int cell : call.routine->histories) {
      if (PyObject* list = PyCell_GET(PyTuple_GET_ITEM(cells, cell)))
        histories_.split(list, rules());
    }
  }
  Frames twin(*plan_);
  twin.calls_ = calls_;
  for (std::size_t depth = 0; depth < calls_.size(); ++depth) {
    nb::object& subject = twin.calls_[depth].subject;
    if (calls_[depth].callee == Callee::Resumable) {
      subject = copy_body(depth, copier, obstacle);
    } else if (subject.is_valid()) {
      subject = copier(subject);
    }
  }
  twin.histories_ = histories_.copy(copier);
  return twin;
}

bool Frames::same_state(const Frames& other, Likeness& alike) const {
  const auto same_place = [](const Call& a, const Call& b) {
    return a.point == b.point && a.callee == b.callee && a.routine == b.routine;
  };
  if (!histories_.empty() || !other.histories_.empty() ||
      !std::ranges::equal(calls_, other.calls_, same_place))
    return false;
  for (std::size_t depth = 0; depth < calls_.size(); ++depth) {
    const Call &call = calls_[depth], &twin = other.calls_[depth];
    if (call.callee != Callee::Resumable) {
      if (call.callee != Callee::OtherSite || !alike(call.subject, twin.subject)) return false;
      continue;
    }
    const int in_use = depth + 1 < calls_.size()
                           ? call.routine->points[calls_[depth + 1].point - 1].temporaries
                           : 0;
    PyObject* cells = PyFunction_GET_CLOSURE(call.subject.ptr());
    PyObject* others = PyFunction_GET_CLOSURE(twin.subject.ptr());
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(cells); ++i) {
      const bool is_stale = call.routine->temporaries[i] >= in_use;
      if (!is_stale && !alike(PyTuple_GET_ITEM(cells, i), PyTuple_GET_ITEM(others, i)))
        return false;
    }
  }
  return true;
}

nb::object Frames::copy_body(std::size_t depth, Copier& copier, std::string& obstacle) const {
  const Call& call = calls_[depth];
  const int in_use =
      depth + 1 < calls_.size() ? call.routine->points[calls_[depth + 1].point - 1].temporaries : 0;
  PyObject* cells = PyFunction_GET_CLOSURE(call.subject.ptr());
  nb::object copies = checked(PyTuple_New(PyTuple_GET_SIZE(cells)));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(cells); ++i) {
    const bool is_stale = call.routine->temporaries[i] >= in_use;
    nb::object cell = is_stale ? checked(PyCell_New(nullptr)) : copier(PyTuple_GET_ITEM(cells, i));
    PyTuple_SET_ITEM(copies.ptr(), i, cell.release().ptr());
    if (copier.refusal.is_valid() && obstacle.empty()) {
      const nb::handle code = PyFunction_GET_CODE(call.subject.ptr());
      obstacle = nb::str(plan_->python.attr("describe_refusal")(copier.refusal, code, i)).c_str();
    }
  }
  nb::object body = Copier::bare_function(call.subject);
  reinterpret_cast<PyFunctionObject*>(body.ptr())->func_closure = copies.release().ptr();
  return body;
}

}  // namespace worldfork::bindings
