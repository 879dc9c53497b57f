#include "bindings/endless.hpp"

#include <string>
#include <utility>

#include "bindings/run.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/trace/simulation.hpp"

namespace worldfork::bindings {
namespace {

class Pilot final : public Run {
 public:
  Pilot(std::size_t limit, std::size_t gap) : limit_(limit), gap_(gap) {}

  Expr visit(Site site) override {
    if (++sites_ > limit_) beyond_limit = describe(site.address, site.location);
    barriers_ += site.barrier ? 1 : 0;
    const bool scored = site.kind == SiteKind::Observe || site.kind == SiteKind::Factor;
    if (sites_ > limit_ || sites_ / (barriers_ + 1) > gap_ ||
        (scored && !(log_density(site, site.value).item() > -kInfinity))) {
      end();
    }
    return scored ? site.value : simulation_.visit(std::move(site));
  }
  void needs_world(std::string_view /*feature*/) override { end(); }

  std::string beyond_limit;

 private:
  [[noreturn]] static void end() { fail(Cause::State, "the pilot run has ended"); }

  Simulation simulation_{Key{}};
  std::size_t limit_;
  std::size_t gap_;
  std::size_t sites_ = 0;
  std::size_t barriers_ = 0;
};

}  // namespace

void refuse_endless(nb::handle model, nb::handle args, std::size_t limit, std::size_t gap) {
  Pilot pilot(limit, gap);
  try {
    pilot.call(model, args);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): inference reports what it meets itself
  }
  if (pilot.beyond_limit.empty()) return;
  fail(Cause::Limit, pilot.beyond_limit, ": a run has more than ", limit,
       " sites; if the model does end, raise the limit `sites`");
}

}  // namespace worldfork::bindings
