// Distributions written in Python. The other half is worldfork/dist/_custom.py.
#pragma once

#include "bindings/bindings.hpp"
#include "bindings/runs/run.hpp"
#include "worldfork/dist/family.hpp"

namespace worldfork::bindings {

/// Holds the interpreter lock, outside any run: a distribution's methods are no part of a model.
class Detached {
 public:
  Detached() : run_(Run::exchange(nullptr)) {}
  Detached(const Detached&) = delete;
  Detached& operator=(const Detached&) = delete;
  ~Detached() { Run::exchange(run_); }

 private:
  nb::gil_scoped_acquire lock_;
  Run* run_;
};

/// The family of one Python distribution, from its `_custom.Recipe`.
std::shared_ptr<const Family> custom_family(nb::handle recipe);
/// The Python object behind a custom law, with the law's parameters; null for any other law.
nb::object custom_distribution(const Law& law);
/// Abandons `recording` if Python code in the law cannot run on symbolic values.
void require_recordable(const Law& law, Tape& recording);
void bind_noise(nb::module_& m);

}  // namespace worldfork::bindings
