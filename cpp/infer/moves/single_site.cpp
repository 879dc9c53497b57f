// The single-site kernels: which update each gives a patch. The choice may depend on a unit's law
// but never on its value, so the way back makes the same one.
#include "infer/moves/updates.hpp"

namespace worldfork {
namespace markov {
namespace {

/// Beyond these, one Gibbs draw costs more than the Metropolis steps that would do as well.
constexpr double kMostValuesUnasked = 64;
constexpr double kMostValues = 1e6;

enum class Method { Automatic, Prior, Walk, Gibbs, Slice, Conjugate };

class SingleSite final : public Updates {
 public:
  SingleSite(Mover& mover, Method method, std::optional<double> scale)
      : Updates(mover), method_(method), scale_(scale) {}

  void apply(Patch& patch, Chance& chance) override {
    const bool continuous = is_continuous(patch.kind);
    switch (method_) {
      case Method::Automatic:
        return choose(patch, chance);
      case Method::Prior:
        return from_prior(patch, chance);
      case Method::Walk:
        return continuous ? walk(patch, chance, scale_) : from_prior(patch, chance);
      case Method::Gibbs: {
        const double size = support_size(patch);
        require(size <= kMostValues, patch,
                "gibbs needs a finite support of at most a million whole numbers");
        return enumerate(patch, chance, static_cast<std::size_t>(size));
      }
      case Method::Slice:
        require(continuous, patch, "slice needs a continuous latent");
        return slice(patch, chance, scale_);
      case Method::Conjugate:
        require(patch.group->conjugate(), patch,
                "no conjugate update was found; one needs a recorded model, and children that all "
                "fit the prior");
        return from_conditional(patch, chance);
    }
  }

 private:
  void require(bool condition, const Patch& patch, const char* complaint) const {
    if (!condition) fail(Cause::Unsupported, patch.describe(mover_.walker()), ": ", complaint);
  }

  void choose(Patch& patch, Chance& chance) {
    if (patch.group->conjugate()) return from_conditional(patch, chance);
    if (is_continuous(patch.kind)) return walk(patch, chance, {});
    if (patch.kind == Support::Kind::Mixed) return from_prior(patch, chance);
    // The general move may change the structure, which rules Gibbs out.
    if (const double size = patch.lone != nullptr ? kInfinity : support_size(patch);
        size <= kMostValuesUnasked) {
      return enumerate(patch, chance, static_cast<std::size_t>(size));
    }
    // Steps explore a sharp posterior, and the prior jumps between modes.
    patch.proper&& chance.index(2) == 0 ? from_prior(patch, chance) : hop(patch, chance);
  }

  Method method_;
  std::optional<double> scale_;
};

Kernel single_site(Method method, ScanOptions options, std::optional<double> scale = {}) {
  const bool reversible = options.scan == kernels::Scan::Random;
  return {.bind =
              [method, options = std::move(options), scale](Mover& mover) {
                return scan(mover, options, std::make_unique<SingleSite>(mover, method, scale));
              },
          .reversible = reversible};
}

}  // namespace

Kernel automatic_updates(Selector sites, Selection::Filter filter) {
  return single_site(Method::Automatic,
                     {.name = "automatic", .sites = std::move(sites), .filter = filter});
}

}  // namespace markov

namespace kernels {

using markov::Method;

Kernel automatic(Selector sites) {
  return cycle({markov::automatic_updates(sites, nullptr), markov::leaps(sites),
                markov::correlated_walk(std::move(sites))});
}

Kernel prior(Selector sites, Scan scan) {
  return single_site(Method::Prior, {"prior", std::move(sites), scan});
}

Kernel random_walk(Selector sites, std::optional<double> scale, Scan scan) {
  markov::check_positive("random_walk", "scale", scale);
  return single_site(Method::Walk, {"random_walk", std::move(sites), scan}, scale);
}

Kernel gibbs(Selector sites, Scan scan) {
  return single_site(Method::Gibbs,
                     {.name = "gibbs", .sites = std::move(sites), .scan = scan, .exact = true});
}

Kernel slice(Selector sites, std::optional<double> width, Scan scan) {
  markov::check_positive("slice", "width", width);
  return single_site(Method::Slice,
                     {.name = "slice",
                      .sites = std::move(sites),
                      .scan = scan,
                      .stranded = Stranded::Reject,
                      .exact = true},
                     width);
}

Kernel conjugate(Selector sites, Scan scan) {
  return single_site(Method::Conjugate, {"conjugate", std::move(sites), scan});
}

}  // namespace kernels
}  // namespace worldfork
