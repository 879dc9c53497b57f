#include "bindings/values/custom_law.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <vector>

#include "bindings/convert.hpp"
#include "bindings/runs/run.hpp"
#include "bindings/values/law.hpp"
#include "dist/law_call.hpp"
#include "dist/support.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/composite.hpp"
#include "worldfork/dist/formula.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::bindings {
namespace {

/// Why `attempt(law, tape)` fails on a spare tape, or nothing. The law's own tape is untouched.
std::string obstacle(const Law& law, const auto& attempt) {
  const auto tape = std::make_shared<Tape>();
  const auto stand_in = [&](const Expr& x) {
    return x.is_concrete() ? x : Expr::input(tape, x.shape(), x.dtype());
  };
  std::string reason;
  try {
    attempt(law.map(stand_in), tape);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    reason = text(nb::type_name(error.type()).c_str(), ": ", nb::str(error.value()).c_str());
  } catch (const Error& error) {
    reason = error.what();
  }
  return tape->refusal().empty() ? reason : tape->refusal();
}

/// Whether a sampler records, and takes its randomness from the noise alone. One that turned to
/// another generator would leave one draw on the tape as a constant, for every lane to share.
bool records_its_noise(const Law& law, const auto& record) {
  bool noisy = false;
  std::array<std::vector<double>, 2> listings;
  for (std::vector<double>& listing : listings) {
    const auto list = [&](const Law& symbolic, const std::shared_ptr<Tape>& tape) {
      listing.push_back(record(symbolic, tape).node_on(*tape));
      for (NodeId id = 0; id < tape->size(); ++id) {
        const Op op = (*tape)[id].op;
        noisy = noisy || is_noise(op);
        listing.push_back(static_cast<double>(op));
        if (op == Op::Constant) std::ranges::copy(tape->constant(id), std::back_inserter(listing));
      }
    };
    if (!obstacle(law, list).empty()) return false;
  }
  return noisy && listings[0] == listings[1];
}

/// It calls Python for each method, with concrete or symbolic values, from any thread.
class CustomFamily final : public Family {
 public:
  explicit CustomFamily(nb::handle recipe)
      : recipe_(nb::borrow(recipe)),
        name_(nb::cast<std::string>(recipe.attr("name"))),
        parameter_names_(nb::cast<std::string>(recipe.attr("parameter_names"))),
        batch_(to_shape(recipe.attr("batch_shape"))),
        event_(to_shape(recipe.attr("event_shape"))),
        discrete_(nb::cast<bool>(recipe.attr("discrete"))),
        proper_(nb::cast<bool>(recipe.attr("defines")("sample"))) {}
  CustomFamily(const CustomFamily&) = delete;
  CustomFamily& operator=(const CustomFamily&) = delete;
  ~CustomFamily() override {
    const nb::gil_scoped_acquire lock;
    recipe_.reset();
  }

  nb::object instance(const Law& law) const {
    return recipe_.attr("build")(parameters_of(law), parts_of(law));
  }

  std::string_view name() const override { return name_; }
  std::string_view parameter_names() const override { return parameter_names_; }
  std::string_view requirement() const override {
    return "the distributions that it holds must be valid";
  }
  bool concurrent() const override { return false; }
  Shape batch_shape(const Law&) const override { return batch_; }
  Shape event_shape(const Law&) const override { return event_; }
  DType dtype(const Law&) const override { return discrete_ ? DType::Int : DType::Real; }
  bool is_proper(const Law&) const override { return proper_; }
  Support support(const Law& law) const override {
    const Detached detached;
    return to_support(instance(law).attr("support"));
  }

  Expr valid(const Law& law) const override {
    Expr result = true;
    for (const Law& part : law.parts()) result = result && all(part.valid());
    return result;
  }

  /// The user's formula sees only values in the support.
  Expr log_prob(const Law& law, const Expr& value) const override {
    const Detached detached;
    const nb::object self = instance(law);
    const Support bounds = to_support(self.attr("support"));
    const Expr inside = is_whole_space(bounds) ? true : contains(bounds, value, event_.rank());
    const std::optional<bool> known = formula::settled(inside);
    if (known == false) return -kInfinity;
    const Expr spread = inside.reshaped(inside.shape() + ones(event_.rank()));
    const Expr x = known ? value : where(spread, value, interior(bounds, event_));
    const Expr terms = to_expr(self.attr("log_prob")(argument(x.as(dtype(law)))));
    const Shape wanted = broadcast(leading(value.shape(), event_.rank()), batch_);
    if (terms.shape() != wanted) {
      fail(Cause::Data, name_, ".log_prob gave shape ", terms.shape(), " for a value of shape ",
           value.shape(), ", where one term an event has shape ", wanted,
           "; a distribution of vectors sets event_shape and sums over the last axis");
    }
    return formula::unless(!inside, terms);
  }

  /// A sampler that cannot be recorded is called in each lane, with a generator of its own.
  Expr draw(const Law& law, const Noise& noise) const override {
    if (!proper_) refuse("sample method");
    const Detached detached;
    const auto record = [&](const Law& symbolic, const std::shared_ptr<Tape>& tape) {
      return sample(symbolic, recipe_.attr("recorded_generator")(Noise(tape)), noise.shape());
    };
    if (noise.tape() && records_its_noise(law, record)) return record(law, noise.tape());
    const auto compute = [this, shape = noise.shape()](const Law& plain, const Array& seed) {
      const Detached within;
      const nb::object generator = recipe_.attr("generator")(std::bit_cast<std::uint64_t>(seed[0]));
      return sample(plain, generator, shape).array();
    };
    return call_on_law({.name = name_ + ".sample", .compute = compute}, law,
                       noise.shaped({}).uniform(), noise.shape() + event_);
  }

  Expr mean(const Law& law) const override { return optional(law, "mean"); }
  Expr variance(const Law& law) const override { return optional(law, "variance"); }
  Expr log_tail(const Law& law, const Expr& value, Tail tail) const override {
    const Support bounds = support(law);
    const Expr x = discrete_ ? floor(value) : value;
    const Expr inside = x >= bounds.low && x < bounds.high && formula::is_finite(x);
    const Expr p = where(inside, optional(law, "cdf", where(inside, x, interior(bounds, {}))),
                         x >= bounds.high);
    return tail == Tail::Lower ? log(p) : log1p(-p);
  }
  Expr tail_quantile(const Law& law, const Expr& log_p, Tail tail) const override {
    const Detached detached;
    if (!defines("quantile")) return Family::tail_quantile(law, log_p, tail);
    const Expr p = tail == Tail::Lower ? exp(log_p) : -expm1(log_p);
    return optional(law, "quantile", where(log_p <= 0.0, p, 0.5));
  }

 private:
  static bool is_whole_space(const Support& bounds) {
    return bounds.kind == Support::Kind::Real &&
           formula::settled(bounds.low == -kInfinity && bounds.high == kInfinity) == true;
  }
  bool defines(const char* method) const { return nb::cast<bool>(recipe_.attr("defines")(method)); }
  nb::object argument(const Expr& x) const { return recipe_.attr("argument")(from_expr(x)); }

  Expr optional(const Law& law, const char* method, const auto&... values) const {
    const Detached detached;
    if (!defines(method)) refuse(method);
    const nb::object found = instance(law).attr(method);
    return to_expr(PyCallable_Check(found.ptr()) ? found(argument(values)...) : found);
  }

  Expr sample(const Law& law, nb::handle generator, const Shape& shape) const {
    Expr drawn = to_expr(instance(law).attr("sample")(generator, from_shape(shape)));
    if (drawn.shape() != shape + event_) {
      fail(Cause::Data, name_, ".sample gave shape ", drawn.shape(), " where ", shape + event_,
           " was asked for");
    }
    return drawn;
  }

  nb::object recipe_;
  std::string name_;
  std::string parameter_names_;
  Shape batch_;
  Shape event_;
  bool discrete_;
  bool proper_;
};

const CustomFamily* as_custom(const Law& law) {
  return dynamic_cast<const CustomFamily*>(law.family().get());
}

bool holds_custom(const Law& law) {
  return as_custom(law) != nullptr || std::ranges::any_of(law.parts(), holds_custom);
}

}  // namespace

std::shared_ptr<const Family> custom_family(nb::handle recipe) {
  return std::make_shared<CustomFamily>(recipe);
}

nb::object custom_distribution(const Law& law) {
  const CustomFamily* family = as_custom(law);
  return family != nullptr ? family->instance(law) : nb::object();
}

void require_recordable(const Law& law, Tape& recording) {
  if (!holds_custom(law)) return;
  const std::string reason = obstacle(law, [](Law symbolic, const std::shared_ptr<Tape>& tape) {
    // A law that waits for a length, as Ordered may, is tried with some length.
    Shape batch =
        symbolic.family() == ordered_family() ? symbolic.parts()[0].batch_shape() : Shape{};
    if (batch.rank() == 0) symbolic.take_length(batch = Shape{2});
    symbolic.valid();
    symbolic.log_prob(
        Expr::input(tape, symbolic.batch_shape() + symbolic.event_shape(), symbolic.dtype()));
  });
  if (reason.empty()) return;
  recording.refuse(text("the density of ", law.name(), " cannot be recorded (", reason,
                        "); write log_prob with NumPy operations, and keep every latent that it "
                        "uses as an attribute"));
}

void bind_noise(nb::module_& m) {
  nb::class_<Noise>(m, "Noise")
      .def(
          "draw",
          [](const Noise& noise, const Law& law, nb::handle shape) {
            return from_expr(
                law.draw(noise.shaped(shape.is_none() ? law.batch_shape() : to_shape(shape))));
          },
          nb::arg("law"), nb::arg("shape").none());
}

}  // namespace worldfork::bindings
