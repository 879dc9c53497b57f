// Copies what a Python model made, for a fork. Aliases and cycles are kept, and whatever existed
// before the inference is shared. The common types are handled here, and the rest by the rules in
// worldfork._frames.copying.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "bindings/bindings.hpp"
#include "worldfork/random/key.hpp"

namespace worldfork::bindings {

/// How the objects of one inference are copied.
class CopyRules {
 public:
  enum class Kind : std::uint8_t {
    Shared,
    List,
    Tuple,
    Dict,
    Set,
    Cell,
    Function,
    Method,
    BuiltinMethod,
    Iterator,
    Array,
    Instance,
    Other,
  };
  struct Rule {
    Kind kind;
    nb::object type;
    nb::object detail;  ///< An instance's slots, or the Python function that copies.
  };

  /// `plan` is a `worldfork._frames.Plan`.
  explicit CopyRules(nb::handle plan);

  const Rule& rule(nb::handle object);
  /// Whether forks use `object` itself, whatever it holds.
  bool is_shared(nb::handle object);
  /// Whether `object` holds nothing that a fork would copy.
  bool is_constant(nb::handle object, int depth = 0);
  /// Whether all that a fork would copy of `object` is reached through one reference to it alone.
  bool is_sealed(nb::handle object, int depth = 0);

  /// The `Copier::long_lists` of the world that ended last.
  std::vector<nb::object> spare_lists;

 private:
  Rule find_rule(nb::handle type) const;

  nb::object plan_;
  nb::object marked_;  // by wf.shared
  std::unordered_set<const PyObject*> outside_;
  std::unordered_map<const PyTypeObject*, Rule> rules_;
};

/// A random generator that a world holds.
struct Stream {
  nb::object generator;
  nb::object reseed;
};
/// Gives each a new stream, derived from `key`.
void reseed(const std::vector<Stream>& streams, Key key);

/// One fork's copies. An object that cannot be copied is noted and shared, and the rest goes on.
class Copier {
 public:
  explicit Copier(CopyRules& rules) : rules_(rules) {}

  nb::object operator()(nb::handle object);
  void remember(nb::handle original, nb::handle copy);
  /// Null unless `original` has been copied.
  nb::handle copy_of(nb::handle original) const;
  /// A function with the code of `original`, and no closure or defaults.
  static nb::object bare_function(nb::handle original);

  nb::object refusal;  ///< The exception of the first object that could not be copied.
  std::vector<Stream> original_streams;
  std::vector<Stream> copied_streams;
  std::vector<nb::object> long_lists;  ///< Among the copies.

 private:
  nb::object by_rule(nb::handle object, const CopyRules::Rule& rule);
  nb::object list(nb::handle object);
  /// A list with the items of `object`, and how many at its start need no copy.
  std::pair<nb::object, Py_ssize_t> same_items(nb::handle object);
  nb::object tuple(nb::handle object);
  nb::object dict(nb::handle object);
  nb::object set(nb::handle object);
  nb::object cell(nb::handle object);
  nb::object function(nb::handle object);
  nb::object iterator(nb::handle object);
  nb::object instance(nb::handle object, nb::handle slots);
  nb::object in_python(nb::handle object, nb::handle rule);

  struct Pair {
    nb::object original;  // held, so that its address is not used again
    nb::object copy;
  };

  CopyRules& rules_;
  std::array<std::byte, 4096> buffer_;
  std::pmr::monotonic_buffer_resource memory_{buffer_.data(), buffer_.size()};
  std::pmr::unordered_map<const PyObject*, Pair> copies_{47, &memory_};
  nb::object in_python_;
  int depth_ = 0;
};

/// Owns the result of a call of Python's C interface, or throws its error.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Whether `object` is a number, a string or None.
inline bool is_atom(nb::handle object) {
  const PyTypeObject* type = Py_TYPE(object.ptr());
  return type == &PyFloat_Type || type == &PyLong_Type || type == &PyUnicode_Type ||
         type == &PyBool_Type || object.is_none();
}

/// Whether `array` is a NumPy array of numbers that is no view.
bool is_plain_array(nb::handle array);

}  // namespace worldfork::bindings
