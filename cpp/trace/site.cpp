#include "worldfork/trace/site.hpp"

#include <algorithm>
#include <utility>

#include "trace/gaps.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/guard.hpp"

namespace worldfork {
namespace {

/// Runs `make` on a new site, and names the site in any error about its data.
template <class Make>
Site named(SiteKind kind, Address address, Location location, const Make& make) {
  Site site{.kind = kind, .address = std::move(address), .location = location};
  try {
    make(site);
  } catch (const Error& error) {
    if (error.cause() != Cause::Data) throw;
    fail(Cause::Data, describe(site.address, location), ": ", error.what());
  }
  return site;
}

bool fits(const Shape& shape, const Shape& into) {
  return shape.rank() == 0 || (broadcastable(shape, into) && broadcast(shape, into) == into);
}

/// The value in the shape that it is scored in. Leading axes of length one do not count.
Expr shaped_datum(const Law& law, const Expr& value) {
  const Shape event = law.event_shape();
  const Shape wanted = law.batch_shape() + event;
  const Shape& given = value.shape();
  if (wanted == given) return value;
  if (given.rank() >= event.rank() &&
      given.slice(given.rank() - event.rank(), given.rank()) == event &&
      broadcastable(given, wanted)) {
    const Shape both = broadcast(given, wanted);
    if (both.size() == given.size()) return value.reshaped(both);
    fail(Cause::Data, "a value of shape ", given, " would be scored ", both.size(),
         " times under a distribution of shape ", wanted, "; give both the same shape");
  }
  fail(Cause::Data, "a value of shape ", given, " does not fit a distribution of shape ", wanted);
}

/// Marks the events that are masked or hold NaN, and fills them with a scored event.
void skip_missing(Site& site, const std::optional<Expr>& mask) {
  const auto is_nan = [](double x) { return std::isnan(x); };
  const bool has_nan =
      site.value.is_concrete() && std::ranges::any_of(site.value.array().elements(), is_nan);
  if (!mask && !has_nan) return;
  const Shape batch = site.batch_shape();
  if (mask && !fits(mask->shape(), batch)) {
    fail(Cause::Data, "a mask of shape ", mask->shape(), " does not fit values of shape ", batch);
  }
  const bool symbolic_mask = mask && !mask->is_concrete();
  const Expr wanted = broadcast_to(mask && !symbolic_mask ? *mask : Expr(true), batch);
  const std::size_t width = site.law.event_shape().size();

  bool marginalised = false;
  Array present = Array::uninitialised(batch, DType::Bool);
  for (std::size_t i = 0; i < present.size(); ++i) {
    const std::size_t gaps =
        has_nan
            ? std::ranges::count_if(site.value.array().elements().subspan(i * width, width), is_nan)
            : 0;
    const bool asked = wanted.array()[i] != 0 && !is_nan(wanted.array()[i]);
    if (asked && gaps != 0 && gaps != width && !std::exchange(marginalised, true)) {
      if (!site.law.marginal()) {
        fail(Cause::Data, "event ", i, " of ", site.law.name(), " lacks ", gaps, " of its ", width,
             " entries; give all of them, or none to skip the event");
      }
      site.law = site.law.marginal();
    }
    present.fill_span()[i] = asked && (gaps == 0 || gaps < width) ? 1 : 0;
    site.missing += present[i] == 0 ? 1 : 0;
  }
  if (symbolic_mask) {
    site.present = present && *mask;
  } else if (site.missing > 0) {
    site.present = present;
  }
  if (site.missing == 0) return;
  if (site.missing == present.size()) {
    site.present = present;
    return;
  }
  const std::size_t spare = std::ranges::find(present.elements(), 1.0) - present.elements().begin();
  const Shape rows{static_cast<std::int64_t>(present.size()), static_cast<std::int64_t>(width)};
  const Expr source = where(present.reshaped({rows[0]}), Array::range(present.size()), spare);
  site.value = site.value.reshaped(rows)[source].reshaped(site.shape);
}

void check_datum(const Site& site) {
  if (!site.value.is_concrete() || site.law.dtype() == DType::Real) return;
  for (const double x : site.value.array().elements()) {
    if (x != floor(x) && !std::isnan(x)) {
      fail(Cause::Data, site.law.name(), " takes whole numbers, but ", x, " was observed");
    }
  }
}

bool scores_nothing(const Site& site) {
  return site.present && site.missing == site.present->size();
}

/// Where an array of truth values is first false, for a message.
std::string first_failure(const Expr& fine) {
  if (fine.size() <= 1 || !fine.is_concrete()) return "";
  const auto elements = fine.array().elements();
  const auto found = std::ranges::find(elements, 0.0);
  return found == elements.end() ? "" : text(" (first at entry ", found - elements.begin(), ")");
}

}  // namespace

Shape Site::batch_shape() const {
  return law ? shape.slice(0, shape.rank() - law.event_shape().rank()) : shape;
}

Site sample_site(Address address, Location location, Law law, std::optional<Shape> batch,
                 Law proposal) {
  return named(SiteKind::Sample, std::move(address), location, [&](Site& site) {
    if (!proposal) proposal = law.guide();
    if (batch) {
      if (Shape whole = *batch; proposal) proposal.take_length(whole);
      law.take_length(*batch);
    }
    const Shape own = law.batch_shape();
    if (!batch) batch = own;
    if (!fits(own, *batch)) {
      fail(Cause::Data, "parameters of shape ", own, " do not fit shape=", *batch);
    }
    site.shape = *batch + law.event_shape();
    if (proposal) {
      if (proposal.event_shape() != law.event_shape() || !fits(proposal.batch_shape(), *batch)) {
        fail(Cause::Data, "a proposal of shape ", proposal.batch_shape() + proposal.event_shape(),
             " does not fit a value of shape ", site.shape);
      }
      if ((proposal.dtype() == DType::Real) != (law.dtype() == DType::Real)) {
        fail(Cause::Data, proposal.name(), " cannot propose for ", law.name(),
             ": one is discrete and the other continuous");
      }
    }
    site.law = std::move(law);
    site.proposal = std::move(proposal);
  });
}

Site observe_site(Address address, Location location, Law law, const Expr& value,
                  const std::optional<Expr>& mask, bool barrier) {
  return named(SiteKind::Observe, std::move(address), location, [&](Site& site) {
    site.barrier = barrier;
    site.law = std::move(law);
    if (!mask && has_computed_nan(value)) {
      fail(Cause::Data, "the observed value is a NaN that arithmetic made, as 0/0 and log(-1) do; ",
           "if it stands for missing data, put wf::kNaN or np.nan in its place");
    }
    // One missing value stands for a whole missing array.
    const bool absent =
        value.shape().rank() == 0 && value.is_concrete() && std::isnan(value.item());
    site.value = absent ? broadcast_to(value, site.law.batch_shape() + site.law.event_shape())
                        : shaped_datum(site.law, value);
    site.shape = site.value.shape();
    skip_missing(site, mask);
    if (!scores_nothing(site)) check_datum(site);
  });
}

Site factor_site(Address address, Location location, const Expr& log_weight, bool barrier) {
  return {.kind = SiteKind::Factor,
          .barrier = barrier,
          .address = std::move(address),
          .location = location,
          .value = sum(log_weight).as(DType::Real)};
}

Site deterministic_site(Address address, Location location, const Expr& value) {
  return {.kind = SiteKind::Deterministic,
          .address = std::move(address),
          .location = location,
          .shape = value.shape(),
          .value = value};
}

std::size_t incomplete_events(const Site& site) {
  std::size_t count = site.missing;
  if (site.kind != SiteKind::Observe || !site.value.is_concrete() || scores_nothing(site)) {
    return count;
  }
  const std::size_t width = site.law.event_shape().size();
  const bool known = site.present && site.present->is_concrete();
  for (std::size_t i = 0; width > 1 && i * width < site.value.size(); ++i) {
    if (known && site.present->array()[i] == 0) continue;
    const auto event = site.value.array().elements().subspan(i * width, width);
    count += std::ranges::any_of(event, [](double x) { return std::isnan(x); }) ? 1 : 0;
  }
  return count;
}

Expr log_density(const Site& site, const Expr& value) {
  if (site.kind == SiteKind::Factor) return value;
  if (site.kind == SiteKind::Deterministic || scores_nothing(site)) return 0.0;
  const Expr terms = site.law.log_prob(value);
  if (site.present) return sum(where(*site.present, terms, 0.0));
  return site.reached ? where(*site.reached, sum(terms), 0.0) : sum(terms);
}

Expr parameters_valid(const Site& site) {
  if (!site.law || scores_nothing(site)) return true;
  Expr valid = all(site.present ? site.law.valid() || !*site.present : site.law.valid());
  if (site.proposal) valid = valid && all(site.proposal.valid());
  return site.reached && !site.present ? valid || !*site.reached : valid;
}

Site map(const Site& site, const std::function<Expr(const Expr&)>& change) {
  return {.kind = site.kind,
          .barrier = site.barrier,
          .address = site.address,
          .location = site.location,
          .law = site.law ? site.law.map(change) : Law(),
          .proposal = site.proposal ? site.proposal.map(change) : Law(),
          .shape = site.shape,
          .value = site.kind == SiteKind::Sample ? Expr() : change(site.value),
          .present = site.present ? std::optional(change(*site.present)) : std::nullopt,
          .missing = site.missing,
          .reached = site.reached ? std::optional(change(*site.reached)) : std::nullopt};
}

std::string describe(const Address& address, const Location& location) {
  if (location.file == nullptr) return text("site ", address);
  return text("site ", address, " at ", location.file, ":", location.line);
}

std::string describe(const Site& site) {
  const std::string place = describe(site.address, site.location);
  switch (site.kind) {
    case SiteKind::Sample:
      if (site.proposal) return text(place, ", drawing ", site.law, " from ", site.proposal);
      return text(place, ", drawing from ", site.law);
    case SiteKind::Observe:
      return text(place, ", observing ", site.value, " under ", site.law);
    case SiteKind::Factor:
      return text(place, ", with log weight ", site.value);
    default:
      return text(place, ", with value ", site.value);
  }
}

void check_parameters(const Site& site) {
  if (parameters_valid(site)) return;
  const Law& law = site.proposal && all(site.law.valid()) ? site.proposal : site.law;
  fail(Cause::Numerical, describe(site), ": ", law.requirement(),
       first_failure(site.present ? law.valid() || !*site.present : law.valid()));
}

void check_weight(const Site& site, double log_weight) {
  if (log_weight < kInfinity) return;
  if (is_guard(site)) fail_guard(site);
  fail(Cause::Numerical, describe(site), ": the log weight is ", log_weight > 0 ? "+inf" : "NaN");
}

}  // namespace worldfork
