#pragma once

#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/walker.hpp"

namespace worldfork::tempering {

/// A walker in which each block counts its sampler q as prior, and log t - log q as likelihood. It
/// offers only the general move.
class Guided final : public Walker {
 public:
  explicit Guided(Walker& inner) : inner_(inner) {}

  /// Σ log t - log q over the blocks of the current run.
  static double excess(Walker& walker) {
    double total = 0;
    for (const LatentId id : walker.latents()) {
      if (walker.latent(id).proper) continue;
      const Law law = walker.law(id);
      if (const Law guide = law.guide())
        total += sum(law.log_prob(walker.value(id)) - guide.log_prob(walker.value(id))).item();
    }
    return total;
  }

  Outcome propose(std::span<const Change> changes, Stranded stranded, Chance& chance) override {
    const double before = excess(inner_);
    Outcome outcome = inner_.propose(changes, stranded, chance);
    if (!outcome.possible()) return outcome;
    const double after = excess(inner_);
    outcome.log_target = after < kInfinity
                             ? outcome.log_target - (1 - temperature()) * (after - before)
                             : -kInfinity;
    return outcome;
  }
  double log_prior() override { return inner_.log_prior() - excess(inner_); }
  double log_likelihood() override { return inner_.log_likelihood() + excess(inner_); }

  std::optional<std::string> start(Key key, const SiteValues& given) override {
    return inner_.start(key, given);
  }
  std::span<const LatentId> latents() override { return inner_.latents(); }
  std::uint64_t structure() const override { return inner_.structure(); }
  std::optional<LatentId> id_of(const Address& address) override { return inner_.id_of(address); }
  bool has(LatentId id) const override { return inner_.has(id); }
  const Latent& latent(LatentId id) const override { return inner_.latent(id); }
  Array value(LatentId id) override { return inner_.value(id); }
  Law law(LatentId id) override { return inner_.law(id); }
  void accept() override { inner_.accept(); }
  void reject() override { inner_.reject(); }
  bool has_leading_noise() const override { return inner_.has_leading_noise(); }
  Reach reach(LatentId id) override { return inner_.reach(id); }
  double temperature() const override { return inner_.temperature(); }
  void set_temperature(double temperature) override { inner_.set_temperature(temperature); }
  std::size_t remember() override { return inner_.remember(); }
  Returns write_back(std::span<Walker* const> chains, std::size_t draws, Sink& sink) override {
    return inner_.write_back(chains, draws, sink);
  }
  bool concurrent() const override { return inner_.concurrent(); }
  PopulationStats stats() const override { return inner_.stats(); }

 private:
  Walker& inner_;
};

}  // namespace worldfork::tempering
