// Resampling schemes (Douc, Cappé and Moulines 2005). Each gives a lane, in expectation, its share
// of the weight times the number of offspring.
#pragma once

#include <span>
#include <vector>

#include "worldfork/random/rng.hpp"
#include "worldfork/trace/population.hpp"

namespace worldfork {

/// The schemes. Under each, the expected offspring of a particle are in proportion to its weight.
enum class Resampling { Systematic, Stratified, Multinomial, Residual };

/// Draws ancestors, in increasing order, never one of zero weight. It reuses its memory.
class Resampler {
 public:
  /// The ancestors are the same with any executor or none.
  explicit Resampler(Executor* executor = nullptr) : executor_(executor) {}

  /// `weights` sum to `total`, which is positive. The result lasts until the next call.
  std::span<const Lane> operator()(Resampling scheme, std::span<const double> weights, double total,
                                   std::size_t offspring, Rng& rng);
  /// Systematic resampling at the points (k + `offset`) / `offspring`, for an offset in [0, 1).
  std::span<const Lane> systematic(std::span<const double> weights, double total,
                                   std::size_t offspring, double offset);
  /// Of the last call: each lane's offspring and those of the lanes before it.
  std::span<const Lane> ends() const { return ends_; }

 private:
  void count_points(std::span<const double> weights, double total);
  void count_uniforms(std::span<const double> weights, double total, std::size_t count, Rng& rng);
  void count_residual(std::span<const double> weights, double total, std::size_t offspring,
                      Rng& rng);
  std::span<const Lane> ancestors(std::span<const double> weights, std::size_t offspring);
  void spell_out(std::size_t first, std::size_t end, Lane start);

  Executor* executor_;
  std::vector<std::uint64_t> reached_;  // by block of lanes: the shares before it
  std::vector<Lane> ends_;              // by lane: its offspring and those of the lanes before it
  std::vector<Lane> ancestors_;
  std::vector<double> points_;
  std::vector<double> fractions_;
  std::vector<std::uint64_t> positions_;
  std::vector<Lane> starts_;  // by bucket
};

}  // namespace worldfork
