#include "bindings/runs/endless.hpp"

#include <utility>

#include "bindings/runs/run.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

class PilotRun final : public Run {
 public:
  explicit PilotRun(Pilot& pilot) : pilot_(pilot) {}

  Expr visit(Site site) override {
    std::optional<Expr> value = pilot_.pass(std::move(site));
    if (!value) end();
    return std::move(*value);
  }
  void needs_world(std::string_view /*feature*/) override { end(); }

 private:
  [[noreturn]] static void end() { fail(Cause::State, "the pilot run has ended"); }

  Pilot& pilot_;
};

}  // namespace

std::size_t long_run(nb::handle model, nb::handle args) {
  constexpr std::size_t kSitesPerRow = 4;
  const nb::object rows =
      nb::module_::import_("worldfork._checks.held").attr("most_rows")(model, args);
  return kLongRun + kSitesPerRow * nb::cast<std::size_t>(rows);
}

void refuse_endless(nb::handle model, nb::handle args, std::size_t limit, std::size_t gap) {
  Pilot pilot(limit, gap);
  try {
    PilotRun(pilot).call(model, args);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): inference reports what it meets itself
  }
  pilot.conclude();
}

}  // namespace worldfork::bindings
