#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "bindings/frames/copier.hpp"

namespace worldfork::bindings {
namespace {

constexpr int kDeepestItem = 8;

std::vector<PyObject*> referents(nb::handle object) {
  std::vector<PyObject*> found;
  const auto note = [](PyObject* child, void* list) {
    static_cast<std::vector<PyObject*>*>(list)->push_back(child);
    return 0;
  };
  if (const traverseproc traverse = Py_TYPE(object.ptr())->tp_traverse) {
    traverse(object.ptr(), note, &found);
  }
  return found;
}

}  // namespace

bool is_plain_array(nb::handle array) {
  static const nb::handle base_name = PyUnicode_InternFromString("base");
  static const nb::handle dtype_name = PyUnicode_InternFromString("dtype");
  static const nb::handle hasobject_name = PyUnicode_InternFromString("hasobject");
  return nb::getattr(array, base_name).is_none() &&
         nb::getattr(nb::getattr(array, dtype_name), hasobject_name).is(Py_False);
}

CopyRules::CopyRules(nb::handle plan)
    : plan_(nb::borrow(plan)), marked_(plan.attr("shared_objects")) {
  for (const nb::handle object : plan.attr("outside_objects")) outside_.insert(object.ptr());
}

const CopyRules::Rule& CopyRules::rule(nb::handle object) {
  const PyTypeObject* type = Py_TYPE(object.ptr());
  const auto known = rules_.find(type);
  if (known != rules_.end()) return known->second;
  return rules_.emplace(type, find_rule(object.type())).first->second;
}

CopyRules::Rule CopyRules::find_rule(nb::handle type) const {
  auto* const native = reinterpret_cast<PyTypeObject*>(type.ptr());
  const std::initializer_list<std::pair<const PyTypeObject*, Kind>> built_in = {
      {&PyList_Type, Kind::List},         {&PyTuple_Type, Kind::Tuple},
      {&PyDict_Type, Kind::Dict},         {&PySet_Type, Kind::Set},
      {&PyCell_Type, Kind::Cell},         {&PyFunction_Type, Kind::Function},
      {&PyMethod_Type, Kind::Method},     {&PyCFunction_Type, Kind::BuiltinMethod},
      {&PyListIter_Type, Kind::Iterator}, {&PyTupleIter_Type, Kind::Iterator},
      {&PySeqIter_Type, Kind::Iterator},  {&PyRangeIter_Type, Kind::Iterator},
      {&PyEnum_Type, Kind::Iterator},     {&PyZip_Type, Kind::Iterator},
      {&PyMap_Type, Kind::Iterator},      {&PyCMethod_Type, Kind::BuiltinMethod}};
  for (const auto& [each, kind] : built_in) {
    if (each == native) return {kind, nb::borrow(type), {}};
  }
  const nb::object detail = plan_.attr("rule")(type);
  Kind kind = Kind::Other;
  if (detail.is_none()) {
    kind = Kind::Shared;
  } else if (PyTuple_Check(detail.ptr())) {
    kind = PyType_IsSubtype(native, &PyTuple_Type) != 0 ? Kind::Tuple : Kind::Instance;
  } else if (std::string_view(native->tp_name) == "numpy.ndarray") {
    kind = Kind::Array;
  }
  return {kind, nb::borrow(type), detail};
}

bool CopyRules::is_shared(nb::handle object) {
  if (is_atom(object) || outside_.contains(object.ptr())) return true;
  if (PyDict_GET_SIZE(marked_.ptr()) > 0 &&
      PyDict_Contains(marked_.ptr(), checked(PyLong_FromVoidPtr(object.ptr())).ptr()) == 1) {
    return true;
  }
  if (PyFunction_Check(object.ptr())) {
    const auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(object.ptr()));
    return (static_cast<unsigned>(code->co_flags) & unsigned{CO_NESTED}) == 0;
  }
  return rule(object).kind == Kind::Shared;
}

bool CopyRules::is_constant(nb::handle object, int depth) {
  if (is_shared(object)) return true;
  if (depth > kDeepestItem || rule(object).kind != Kind::Tuple) return false;
  return std::ranges::all_of(referents(object), [&](PyObject* item) {
    return PyType_Check(item) || is_constant(item, depth + 1);
  });
}

bool CopyRules::is_sealed(nb::handle object, int depth) {
  if (is_constant(object, depth)) return true;
  if (depth > kDeepestItem || Py_REFCNT(object.ptr()) > 1) return false;
  const Kind kind = rule(object).kind;
  if (kind == Kind::Array) return is_plain_array(object);
  const bool holds_only_referents = kind == Kind::List || kind == Kind::Tuple ||
                                    kind == Kind::Dict || kind == Kind::Set ||
                                    kind == Kind::Instance;
  return holds_only_referents && std::ranges::all_of(referents(object), [&](PyObject* item) {
           return PyType_Check(item) || is_sealed(item, depth + 1);
         });
}

void bind_copier(nb::module_& m) {
  using namespace nb::literals;
  nb::class_<CopyRules>(m, "CopyRules")
      .def(nb::init<nb::handle>())
      .def(
          "copy",
          [](CopyRules& rules, nb::handle object) {
            Copier copier(rules);
            nb::object copy = copier(object);
            return copier.refusal.is_valid() ? nb::none() : copy;
          },
          nb::sig("def copy(self, obj: object, /) -> typing.Any"), "None if something is refused.");
  nb::class_<Copier>(m, "Copier")
      .def("__call__", &Copier::operator(), "obj"_a.none(),
           nb::sig("def __call__(self, obj: object) -> typing.Any"))
      .def("remember", &Copier::remember, "original"_a, "copy"_a)
      .def(
          "note_stream",
          [](Copier& copier, const nb::object& original, const nb::object& copy,
             const nb::object& reseed) {
            copier.original_streams.push_back({original, reseed});
            copier.copied_streams.push_back({copy, reseed});
          },
          "original"_a, "copy"_a, "reseed"_a);
  m.def(
      "key_bytes",
      [](std::uint64_t key, std::size_t count) {
        std::vector<std::uint64_t> words(count);
        for (std::size_t i = 0; i < count; ++i) words[i] = Key{key}.bits(i + 1);
        return nb::bytes(words.data(), count * sizeof(std::uint64_t));
      },
      "key"_a, "words"_a);
}

}  // namespace worldfork::bindings
