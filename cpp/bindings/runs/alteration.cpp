#include "bindings/runs/alteration.hpp"

#include <nanobind/stl/shared_ptr.h>

#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "bindings/convert.hpp"
#include "bindings/frames/frames.hpp"
#include "bindings/runs/tap.hpp"
#include "graph/trial_values.hpp"
#include "trace/gaps.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::bindings {
namespace {

enum class How : std::uint8_t { Condition, Fix, Do };

const char* name_of(How how) {
  return std::array{"wf.condition", "wf.fix", "wf.do"}.at(static_cast<std::size_t>(how));
}

/// What all the runs of one changed model share.
struct Assignment {
  How how;
  Values values;
};

}  // namespace

/// An assignment in force. Its names are those that the changed model itself writes.
struct Alteration {
  std::shared_ptr<Assignment> assignment;
  std::size_t outer_parts;  ///< Of the scopes around the model.
  std::size_t outer_steps;  ///< Of the scans around it.
  std::shared_ptr<const Alteration> outer;

  Address own_name(const Address& address, std::size_t steps) const {
    if (outer_parts == 0 && outer_steps == 0) return address;
    const std::vector<Part> parts = address.parts();
    const std::span<const Part> all(parts);
    Address name;
    name.append(all.first(all.size() - steps).subspan(outer_parts));
    return name.append(all.last(steps - outer_steps));
  }
};

namespace {

struct Given {
  How how;
  Expr value;
};

bool applies(How how, SiteKind kind, const std::optional<Given>& inner) {
  if (kind == SiteKind::Factor) return false;
  if (how == How::Do) return true;
  if (inner && inner->how != how) return false;
  return kind == SiteKind::Sample || (kind == SiteKind::Observe && how == How::Condition);
}

/// An outer change replaces an inner one, except where its entries are missing.
std::optional<Given> given_for(const Naming& naming, const Site& site) {
  std::optional<Given> given;
  for (const Alteration* each = naming.alteration.get(); each != nullptr;
       each = each->outer.get()) {
    auto& [how, values] = *each->assignment;
    const bool open = given && count_missing(given->value) == given->value.size();
    if (!applies(how, site.kind, open ? std::nullopt : given)) continue;
    const Address name = each->own_name(site.address, naming.steps.size());
    std::optional<Expr> value = values.take(name, site.shape, site.location);
    if (!value) continue;
    const std::size_t missing = count_missing(*value);
    if (missing == value->size() && (given || how != How::Condition)) continue;
    if (missing != 0 &&
        (given ? given->how != how : site.kind != SiteKind::Sample && how == How::Do)) {
      fail(Cause::Data, describe(site.address, site.location), " is not a latent, so ",
           name_of(how), " needs a value for each of its entries");
    }
    // NOLINTNEXTLINE(misc-redundant-expression): NaN differs from itself
    given = {how, missing != 0 && given ? where(*value == *value, *value, given->value) : *value};
  }
  return given;
}

/// Visits the sites that stand for one call of a site function.
class Visitor {
 public:
  Visitor(Run& run, const Site& site) : run_(run), site_(site) {}

  Address part(const char* name) const { return Address(site_.address).append(Part(name)); }
  Site record(const Expr& value) const {
    return deterministic_site(site_.address, site_.location, value);
  }

  /// A copy of the frames would skip the rest of the call, so a fork here replays.
  Expr midway(Site site) {
    if (run_.stopped()) return {};
    if (run_.frames != nullptr) run_.frames->set_midway(true);
    Expr value = reach(run_, std::move(site));
    if (run_.frames != nullptr) run_.frames->set_midway(false);
    return value;
  }

  /// The last one, after which the call returns `result`.
  Expr last(Site site, Expr result) {
    if (run_.stopped()) return {};
    if (run_.frames != nullptr && site_.kind != SiteKind::Observe) {
      run_.frames->set_result(from_expr(result));
    }
    reach(run_, std::move(site));
    return result;
  }

 private:
  Run& run_;
  const Site& site_;
};

Site as_datum(const Site& site, const Given& given) {
  const bool one_for_all = given.value.shape() != site.shape && count_missing(given.value) == 0;
  if (given.how == How::Condition && one_for_all && site.shape.size() > 1) {
    fail(Cause::Data, describe(site.address, site.location), " has shape ", site.shape,
         ", so one number would be scored ", site.shape.size(), " times; give an array");
  }
  // The model's own datum may be a placeholder, and then its mask is only that of missing entries.
  const bool masked = site.present && site.missing < site.present->size();
  return observe_site(site.address, site.location, site.law, broadcast_to(given.value, site.shape),
                      masked ? site.present : as_given(given.value),
                      site.kind == SiteKind::Sample || site.barrier);
}

/// The model needs a value for each missing entry of a sample, so those stay latent.
Expr visit_sample(Run& run, const Site& site, const Given& given) {
  Visitor visitor(run, site);
  Site datum = as_datum(site, given);
  if (datum.law.family() != site.law.family()) {
    fail(Cause::Data, describe(site.address, site.location),
         ": the value lacks some entries of an "
         "event; give all of them, or make the site an observation");
  }
  const bool scored = given.how == How::Condition;
  const Expr value = datum.value.as(site.law.dtype());
  if (datum.missing == 0) return visitor.last(scored ? datum : visitor.record(value), value);

  datum.address = visitor.part("given");
  if (datum.missing == datum.present->size()) {
    datum.barrier = false;
    visitor.midway(datum);
    return run.stopped() ? Expr() : reach(run, Site(site));
  }
  Site latent = site;
  latent.address = visitor.part("missing");
  const Expr drawn = visitor.midway(std::move(latent));
  if (run.stopped()) return {};
  Expr present = *datum.present;
  while (present.shape().rank() < site.shape.rank()) present = unsqueeze(present);
  const Expr merged = where(present, value, drawn).as(site.law.dtype());
  if (!scored) return visitor.last(visitor.record(merged), merged);
  visitor.midway(visitor.record(merged));
  return visitor.last(datum, merged);
}

/// Looks for rare sites: whole numbers are drawn uniformly, and weights are ignored.
class Scout final : public Run {
 public:
  /// Runs `model()` until every value has been taken, or its work is done.
  void search(nb::handle model, const Values& values) {
    for (std::size_t run = 0; run < kMostRuns && work_ < kMostWork; ++run) {
      if (values.untaken().empty()) return;
      spread_ = run % 2 == 0 ? Spread::Wide : Spread::Plain;
      sites_ = 0;
      naming = {};
      slots().clear();
      try {
        call(model, nb::tuple());
      } catch (const nb::python_error& error) {  // such values may be ones the model never meets
        if (!error.matches(PyExc_Exception)) throw;
      } catch (const Error&) {
        continue;
      }
    }
  }

  Expr visit(Site site) override {
    work_ += kWorkPerSite + site.shape.size();
    if (++sites_ > kMostSites) fail(Cause::Limit, "the search for sites has ended");
    return site.kind == SiteKind::Sample ? trial_value(site, spread_, rng_) : site.value;
  }
  nb::object effect(nb::handle /*action*/, const Location& /*location*/) override {
    fail(Cause::Unsupported, "the search for sites makes no outside call");
  }

 private:
  static constexpr std::size_t kMostRuns = 1000;
  static constexpr std::size_t kMostSites = 25'000;     // in one run
  static constexpr std::size_t kMostWork = 10'000'000;  // in elements
  static constexpr std::size_t kWorkPerSite = 50;

  Rng rng_{Key{}};
  Spread spread_ = Spread::Wide;
  std::size_t sites_ = 0;
  std::size_t work_ = 0;
};

void enter(std::shared_ptr<Assignment> assignment) {
  Naming& naming = Run::current_or_forward(name_of(assignment->how) + 3).naming;
  naming.alteration = std::make_shared<const Alteration>(Alteration{
      std::move(assignment), naming.prefix.parts().size(), naming.steps.size(), naming.alteration});
}

Naming& current_naming() {
  return (Run::current() != nullptr ? *Run::current() : Run::forward()).naming;
}

void leave() {
  Naming& naming = current_naming();
  if (naming.alteration) naming.alteration = std::shared_ptr(naming.alteration->outer);
}

/// The scopes, scan steps and alterations at one point of a model.
struct Surroundings {
  Address prefix;
  std::vector<std::int64_t> steps;
  std::shared_ptr<const Alteration> alteration;
};

Surroundings here() {
  const Naming& naming = current_naming();
  return {naming.prefix, naming.steps, naming.alteration};
}

void restore(const Surroundings& point) {
  Naming& naming = current_naming();
  naming.prefix = point.prefix;
  naming.steps = point.steps;
  naming.alteration = point.alteration;
}

/// Names sites as at `home`, under the alterations that enclose it. Returns the way back.
Surroundings visit_home(Surroundings home) {
  Surroundings caller = here();
  const std::size_t parts = home.prefix.parts().size();
  std::shared_ptr<const Alteration>& inner = home.alteration = caller.alteration;
  while (inner && (inner->outer_parts > parts || inner->outer_steps > home.steps.size())) {
    inner = std::shared_ptr(inner->outer);
  }
  restore(home);
  return caller;
}

/// After a run. A site that this one lacked may be in another, so more are tried before an error.
void check(const Assignment& assignment, nb::handle model) {
  if (dynamic_cast<Scout*>(Run::current()) != nullptr) return;
  Scout().search(model, assignment.values);
  if (const std::string name = assignment.values.untaken(); !name.empty()) {
    constexpr std::array kSites{"sample or observation", "latent", "site"};
    fail(Cause::Option, name_of(assignment.how), " was given ", name, ", but no run reached a ",
         kSites.at(static_cast<std::size_t>(assignment.how)),
         " that takes it; if that is as intended, pass allow_unreached=True");
  }
}

}  // namespace

Values to_values(nb::handle mapping) {
  if (!nb::hasattr(mapping, "items")) {
    fail(Cause::Option, "values must be a mapping from names to values, not a ",
         nb::type_name(mapping.type()).c_str());
  }
  Values values;
  for (const nb::handle item : mapping.attr("items")()) {
    const Address name = to_address(item[0]);
    try {
      values.set(name, to_expr(item[1]));
    } catch (const Error& error) {
      fail(error.cause(), "the value of ", name, ": ", error.what());
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ValueError)) throw;
      fail(Cause::Data, "the value of ", name, ": ", nb::str(error.value()).c_str());
    }
  }
  return values;
}

std::optional<Expr> visit_altered(Run& run, const Site& site) {
  if (!run.naming.alteration) return {};
  const std::optional<Given> given = given_for(run.naming, site);
  if (!given) return {};
  if (site.kind == SiteKind::Sample) return visit_sample(run, site, *given);
  Visitor visitor(run, site);
  if (given->how == How::Condition) return visitor.last(as_datum(site, *given), {});
  const Expr value = broadcast_to(given->value, site.shape);
  return visitor.last(visitor.record(value), value);
}

void bind_alteration(nb::module_& m) {
  using nb::literals::operator""_a;
  nb::enum_<How>(m, "How")
      .value("condition", How::Condition)
      .value("fix", How::Fix)
      .value("do", How::Do);
  nb::class_<Assignment>(m, "Assignment")
      .def(
          "__init__",
          [](Assignment* self, How how, nb::handle values) {
            new (self) Assignment{how, to_values(values)};
          },
          "how"_a, "values"_a.none())
      .def_prop_ro("complete", [](const Assignment& self) { return self.values.untaken().empty(); })
      .def("check", check, "model"_a);
  m.def("enter_alteration", enter, "assignment"_a);
  m.def("leave_alteration", leave);

  const nb::class_<Surroundings> surroundings(m, "Surroundings");
  m.def("naming_here", here);
  m.def("visit_naming", visit_home, "home"_a);
  m.def("restore_naming", restore, "caller"_a);
  m.def("label", [](nb::handle name) {
    const std::string label = to_address(name).label();
    return nb::str(label.data(), label.size());
  });
}

}  // namespace worldfork::bindings
