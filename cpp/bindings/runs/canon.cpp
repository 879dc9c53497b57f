// Canonical worlds: budgets, and the pages under wf.worlds.Array.
#include "worldfork/trace/canon.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <tuple>
#include <vector>

#include "bindings/runs/execution.hpp"
#include "bindings/runs/in_run.hpp"
#include "bindings/runs/tap.hpp"
#include "worldfork/world/paged_array.hpp"

namespace worldfork::bindings {
namespace {

using Bytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig>;
using ConstBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig>;
using Starts = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig>;

/// Calls `move(offset, part)` for each of the equal parts of `bytes`, one for each start.
template <class Byte, class Move>
void by_part(const Starts& starts, std::span<Byte> bytes, const Move& move) {
  const std::size_t width = starts.size() == 0 ? 0 : bytes.size() / starts.size();
  for (std::size_t i = 0; i < starts.size(); ++i) {
    move(static_cast<std::size_t>(starts(i)), bytes.subspan(i * width, width));
  }
}

void bind_pages(nb::module_& m) {
  nb::class_<Pages>(m, "Pages")
      .def(nb::init<std::size_t>())
      .def(
          "__deepcopy__", [](const Pages& self, nb::handle /*memo*/) { return self; },
          nb::arg().none())
      .def("read_float",
           [](const Pages& self, std::size_t offset) {
             double value = 0;
             self.read(offset, std::as_writable_bytes(std::span(&value, 1)));
             return value;
           })
      .def("write_float",
           [](Pages& self, std::size_t offset, double value) {
             self.write(offset, std::as_bytes(std::span(&value, 1)));
           })
      .def_prop_ro("live_pages", &Pages::live_pages)
      .def("read",
           [](const Pages& self, std::size_t offset, std::size_t count) {
             nb::bytes bytes(nullptr, count);
             self.read(offset,
                       {reinterpret_cast<std::byte*>(PyBytes_AS_STRING(bytes.ptr())), count});
             return bytes;
           })
      .def("gather",
           [](const Pages& self, const Starts& starts, const Bytes& into) {
             by_part(starts, std::as_writable_bytes(std::span(into.data(), into.size())),
                     [&](std::size_t offset, auto part) { self.read(offset, part); });
           })
      .def("scatter", [](Pages& self, const Starts& starts, const ConstBytes& from) {
        by_part(starts, std::as_bytes(std::span(from.data(), from.size())),
                [&](std::size_t offset, auto part) { self.write(offset, part); });
      });
}

std::vector<Amount> amounts_of(const nb::dict& given) {
  std::vector<Amount> amounts;
  for (const auto& [currency, value] : given) {
    Amount& amount = amounts.emplace_back(Amount{nb::cast<std::string_view>(currency)});
    if (!nb::try_cast(value, amount.value)) {
      fail(Cause::Model, "wf.spend takes numbers, not ", amount.currency, "=",
           nb::repr(value).c_str());
    }
  }
  return amounts;
}

}  // namespace

Runtime* engine_for(const char* feature) {
  Run* const run = Run::current();
  if (run == nullptr) return nullptr;
  run->needs_world(feature);
  auto* const execution = dynamic_cast<Execution*>(run);
  return execution != nullptr ? &execution->runtime() : nullptr;
}

void bind_budget(nb::module_& m) {
  nb::class_<Budget>(m, "Budget")
      .def("__init__",
           [](Budget* self, const std::vector<std::tuple<std::string, double, bool>>& given) {
             std::vector<Budget::Grant> grants;
             grants.reserve(given.size());
             for (const auto& [currency, value, whole] : given) {
               grants.push_back({currency, value, whole});
             }
             new (self) Budget(grants);
           })
      .def("statement",
           [](const Budget& self, std::string_view currency) {
             const auto [spent, held, reserve] = self.statement(currency);
             return std::tuple{spent, held, reserve};
           })
      .def("spend",
           [](Budget& self, const nb::dict& amounts) { Wallet(self).spend(amounts_of(amounts)); });

  m.def("spend_in_run", [](const nb::dict& amounts) {
    Runtime* const engine = engine_for("spend");
    if (engine == nullptr) return false;
    const auto charge = [&] {
      engine->spend(amounts_of(amounts));
      return nb::none();
    };
    // A live model may run again from the top, which the engine does not know for a replay.
    const Run& run = *Run::current();
    run.tap != nullptr&& run.busy_with == nullptr ? run.tap->once(charge) : nb::object(charge());
    return true;
  });
  m.def("balance_in_run", [](std::string_view currency) {
    Runtime* const engine = engine_for("worlds.balance");
    return engine != nullptr ? engine->balance(currency) : kInfinity;
  });
  m.def("refuse_if_stray", [](std::string_view what) { Run::current_or_forward(what); });
}

void bind_canon(nb::module_& m) {
  bind_pages(m);
  bind_budget(m);
  nb::class_<Canon>(m, "Canon")
      .def(
          "__init__",
          [](Canon* self, std::shared_ptr<Budget> budget) {
            new (self) Canon({}, std::move(budget));
          },
          nb::arg("budget").none())
      .def_prop_ro("live", [](const Canon& self) { return self.live.load(); });
}

}  // namespace worldfork::bindings
