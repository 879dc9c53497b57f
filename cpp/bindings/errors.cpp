#include "bindings/bindings.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/world/budget.hpp"

namespace worldfork::bindings {
namespace {

const char* class_name(Cause cause) {
  switch (cause) {
      // clang-format off
    case Cause::Model: return "ModelError";
    case Cause::Data: return "DataError";
    case Cause::Numerical: return "NumericalError";
    case Cause::ZeroWeight: return "ZeroWeightError";
    case Cause::Option: return "OptionError";
    case Cause::Limit: return "LimitError";
    case Cause::Unsupported: return "UnsupportedError";
    case Cause::Recording: return "RecordingError";
    case Cause::State: return "StateError";
      // clang-format on
  }
  return "Error";
}

}  // namespace

void bind_errors(nb::module_& /*m*/) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const bool exhausted = dynamic_cast<const BudgetError*>(&error) != nullptr;
      const nb::object type = nb::module_::import_("worldfork.errors")
                                  .attr(exhausted ? "BudgetError" : class_name(error.cause()));
      PyErr_Format(type.ptr(), "%s", error.what());
    }
  });
}

}  // namespace worldfork::bindings
