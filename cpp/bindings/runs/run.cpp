#include "bindings/runs/run.hpp"

#include <unistd.h>

#include <array>
#include <string>
#include <unordered_set>
#include <utility>

#include "bindings/convert.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/trace/naming.hpp"
#include "worldfork/trace/simulation.hpp"

namespace worldfork::bindings {
namespace {

thread_local Run* current_run = nullptr;

// Shared between threads, under the interpreter lock.
int threads_in_a_run = 0;
std::size_t stray_count = 0;
std::string stray_message;

/// What sites do outside inference. It holds no Python object, so it can end with its thread.
class Forward final : public Run {
 public:
  Expr visit(Site site) override {
    naming.occurrences.clear();
    // A forked process draws numbers of its own.
    return Simulation(key_.split(draws_++).split(getpid())).visit(std::move(site));
  }

 private:
  Key key_ = Key::from_seed({});
  std::uint64_t draws_ = 0;
};

/// `file_and_line`, valid until the next call.
const std::string& label_of(const Location& location) {
  static auto& cache = *new std::array<std::pair<Location, std::string>, 61>;
  auto& [known, label] = cache[static_cast<unsigned>(location.line) % cache.size()];
  if (known.file != location.file || known.line != location.line || label.empty()) {
    label = file_and_line(location);
    known = location;
  }
  return label;
}

std::uint64_t with_steps(std::uint64_t digest, const std::vector<std::int64_t>& steps) {
  for (const std::int64_t step : steps) digest = fingerprint(digest, Part(step));
  return digest;
}

/// Extends `digest` by a name. False unless that is made of plain strings and integers.
bool extend(std::uint64_t& digest, PyObject* name) {
  if (PyUnicode_CheckExact(name) && PyUnicode_IS_COMPACT_ASCII(name)) {
    const auto* letters = static_cast<const char*>(PyUnicode_DATA(name));
    digest = fingerprint(digest, Part(std::string_view(letters, PyUnicode_GET_LENGTH(name))));
    return true;
  }
  if (PyLong_CheckExact(name)) {
    int overflow = 0;
    digest = fingerprint(digest, Part(PyLong_AsLongLongAndOverflow(name, &overflow)));
    return overflow == 0;
  }
  if (!PyTuple_CheckExact(name)) return false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(name); ++i) {
    if (!extend(digest, PyTuple_GET_ITEM(name, i))) return false;
  }
  return true;
}

std::uint64_t digest_of(const Address& address) {
  return address.empty() ? 0 : fingerprint(0, address.parts());
}

}  // namespace

const char* intern_file_name(nb::handle name) {
  static auto& names = *new std::unordered_set<std::string>;
  static PyObject* last_name = nullptr;
  static const char* last_text = nullptr;
  if (name.ptr() != last_name) {
    const nb::object bytes = name.attr("encode")("utf-8", "replace");
    last_text = names.emplace(nb::borrow<nb::bytes>(bytes).c_str()).first->c_str();
    Py_XSETREF(last_name, Py_NewRef(name.ptr()));
  }
  return last_text;
}

Location caller_location() {
  PyFrameObject* frame = PyEval_GetFrame();
  if (frame == nullptr) return {};
  PyCodeObject* code = PyFrame_GetCode(frame);
  const nb::object owner = nb::steal(reinterpret_cast<PyObject*>(code));
  // Python finds a line by reading the function's table from its start.
  struct Known {
    PyObject* code;
    int instruction;
    Location location;
  };
  static std::array<Known, 251> cache{};
  const int instruction = PyFrame_GetLasti(frame);
  Known& known = cache[(reinterpret_cast<std::uintptr_t>(code) + instruction) % cache.size()];
  if (known.code != owner.ptr() || known.instruction != instruction) {
    const Location location{intern_file_name(code->co_filename), PyFrame_GetLineNumber(frame)};
    const nb::object evicted = nb::steal(known.code);
    known = {Py_NewRef(owner.ptr()), instruction, location};
    return location;
  }
  return known.location;
}

std::string file_and_line(const Location& location) {
  const std::string_view path = location.file == nullptr ? "?" : location.file;
  return std::string(path.substr(path.rfind('/') + 1)) + ':' + std::to_string(location.line);
}

Address Naming::scoped(nb::handle name, const Location& location) {
  if (!name.is_none()) {
    return prefix.empty() ? to_address(name) : Address(prefix).append(to_address(name));
  }
  const Part label(label_of(location));
  const std::uint64_t place = with_steps(fingerprint(digest_of(prefix), label), steps);
  Address address = prefix;
  address.append(label).append(Part(occurrences.add(place)));
  return address;
}

std::optional<Naming::Preview> Naming::preview(nb::handle name) {
  std::uint64_t digest = digest_of(prefix);
  if (!name.is_none()) {
    if (!extend(digest, name.ptr())) return {};
    return Preview{with_steps(digest, steps), nullptr};
  }
  digest = fingerprint(digest, Part(label_of(caller_location())));
  std::int64_t& visits = occurrences.count(with_steps(digest, steps));
  return Preview{with_steps(fingerprint(digest, Part(visits)), steps), &visits};
}

Address Naming::resolve(nb::handle name, const Location& location) {
  Address address = scoped(name, location);
  for (const std::int64_t step : steps) address.append(Part(step));
  return address;
}

nb::handle abandoned_class() {
  static nb::handle type;  // set under the interpreter lock, which an import may let go of
  if (!type) type = nb::getattr(nb::module_::import_("worldfork.errors"), "Abandoned").release();
  return type;
}

nb::object Run::raise_abandoned() {
  PyErr_SetNone(abandoned_class().ptr());
  return {};
}

void Run::note_failure() noexcept {
  if (std::exchange(stopped_, true)) return;
  try {
    throw;
  } catch (const nb::python_error& error) {
    python_failure_ = nb::borrow(error.value());  // `error` is emptied when Python gets it back
  } catch (...) {
    failure_ = std::current_exception();
  }
}

nb::object Run::call_until_stopped(nb::handle model, nb::handle args) {
  const nb::handle abandoned = abandoned_class();
  Run* const outer = exchange(this);
  nb::object result = nb::steal(PyObject_CallObject(model.ptr(), args.ptr()));
  exchange(outer);
  const nb::object python_failure = std::move(python_failure_);
  const std::exception_ptr failure = std::exchange(failure_, nullptr);
  const bool stopped = std::exchange(stopped_, false);
  if (!result.is_valid()) {
    if (!stopped || !PyErr_ExceptionMatches(abandoned.ptr())) throw nb::python_error();
    PyErr_Clear();
  }
  if (python_failure.is_valid()) {
    PyErr_SetObject(python_failure.type().ptr(), python_failure.ptr());
    throw nb::python_error();
  }
  if (failure) std::rethrow_exception(failure);
  if (stopped) return {};
  if (PyGen_Check(result.ptr()) || PyCoro_CheckExact(result.ptr())) {
    result.attr("close")();
    fail(Cause::Model, "the model gave a generator or a coroutine, whose sites would never run: ",
         "write a plain function, and return a list");
  }
  return result;
}

nb::object Run::call(nb::handle model, nb::handle args) {
  const std::size_t strays = stray_sites();
  nb::object result = call_until_stopped(model, args);
  refuse_stray_sites_since(strays);
  if (!result.is_valid()) fail(Cause::State, "the run was stopped");
  return result;
}

nb::object Run::rng() { return nb::module_::import_("numpy.random").attr("default_rng")(); }

nb::dict Run::slots() {
  if (!slots_.is_valid()) slots_ = nb::dict();
  return nb::borrow<nb::dict>(slots_);
}

Run* Run::current() { return current_run; }

Run* Run::exchange(Run* run) {
  threads_in_a_run += static_cast<int>(run != nullptr) - static_cast<int>(current_run != nullptr);
  return std::exchange(current_run, run);
}

std::size_t Run::stray_sites() { return stray_count; }

void Run::refuse_stray_sites_since(std::size_t count) {
  if (stray_count != count) fail(Cause::Model, stray_message);
}

Run& Run::current_or_forward(std::string_view what) {
  if (current_run != nullptr) return *current_run;
  if (threads_in_a_run > 0) {
    stray_message = text("wf.", what, " at ", file_and_line(caller_location()),
                         " was called from another thread during inference, and ",
                         "would be lost. Call sites from the model's own thread; to simulate a ",
                         "model beside an inference, use wf.savepoint.simulate");
    ++stray_count;
    fail(Cause::Model, stray_message);
  }
  return forward();
}

Run& Run::forward() {
  thread_local Forward simulation;
  return simulation;
}

}  // namespace worldfork::bindings
