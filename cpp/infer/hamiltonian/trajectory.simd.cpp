// The No-U-Turn transition (Hoffman and Gelman 2014) in its multinomial form (Betancourt 2017), and
// plain HMC. Both leave exp(log density) invariant.
//
// The law of the transition is Stan's: doublings in random directions, a biased choice between the
// old tree and the new subtree, and three U-turn tests at every merge. The bookkeeping differs.
// Momenta are whitened, so they are also velocities. The tree is built leaf by leaf with no
// recursion: the bits of a leaf's index say which subtrees it begins or completes. A subtree's
// candidate is chosen as leaves arrive, each in proportion to its weight.
//
// One departure: a tree may have a least depth. It grows to that depth whatever happens, and no
// further if any stretch of it has made a U-turn. So each leaf would still have built the same
// tree.
#include "infer/hamiltonian/trajectory.hpp"

#include "simd/exp_log.hpp"
#include "worldfork/random/key.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using hamiltonian::Point;
using hamiltonian::Trajectory;

constexpr double kDivergence = 1000;      // an energy error above this ends the trajectory
constexpr double kLargestExponent = 300;  // of a weight, before the reference energy moves
constexpr double kPositions[] = {0, 1, 2, 3, 4, 5, 6, 7};

constexpr std::uint64_t bit(int index) { return std::uint64_t{1} << static_cast<unsigned>(index); }
// Without a branch, which would be mispredicted half the time.
constexpr int choose(bool first, int a, int b) { return b + (a - b) * int{first}; }
double exponential(double x) { return exp(Batch(x)).data[0]; }

// Word 0 of the stream gives the directions; each leaf has the next two.
double uniform(const Trajectory& t, std::uint64_t which) {
  const auto bits = static_cast<std::int64_t>(random_bits(t.key, 2 * t.steps + which) >> 11);
  return static_cast<double>(bits) * 0x1p-53;
}

// out = base + Σ coefficients[r] rows[r], on `Count` batches from `at`.
template <int Count>
void combine_tile(const Trajectory& t, const double* coefficients, const double* base, double* out,
                  std::size_t at) {
  Batch sums[Count];
  for (int k = 0; k < Count; ++k) sums[k] = base ? load(base + at + k * kWidth) : Batch(0.);
  const double* row = t.metric.rows + at;
  for (std::size_t r = 0; r < t.metric.row_count; ++r, row += t.stride) {
    for (int k = 0; k < Count; ++k) sums[k] += coefficients[r] * load(row + k * kWidth);
  }
  for (int k = 0; k < Count; ++k) store(out + at + k * kWidth, sums[k]);
}

// out = A x, for a metric that is not diagonal.
[[gnu::noinline]] WORLDFORK_KERNEL void correlate(const Trajectory& t, const double* x,
                                                  double* out) {
  const std::size_t size = (t.dimension + kWidth - 1) / kWidth * kWidth;
  const double* coefficients = x;
  const double* base = nullptr;
  if (t.metric.kind == MetricKind::LowRank) {
    for (std::size_t r = 0; r < t.metric.row_count; ++r) {
      const double* row = t.metric.rows + r * t.stride;
      Batch sum(0.);
      for (std::size_t i = 0; i < size; i += kWidth) sum += load(row + i) * load(x + i);
      t.scratch[1][r] = t.metric.gains[r] * total(sum);
    }
    coefficients = t.scratch[1];
    base = x;
  }
  std::size_t at = 0;
  for (; at + 4 * kWidth <= size; at += 4 * kWidth) combine_tile<4>(t, coefficients, base, out, at);
  if (size - at == 3 * kWidth) combine_tile<3>(t, coefficients, base, out, at);
  if (size - at == 2 * kWidth) combine_tile<2>(t, coefficients, base, out, at);
  if (size - at == kWidth) combine_tile<1>(t, coefficients, base, out, at);
}

/// The momenta at both ends of a stretch of the trajectory, in the order of travel, and their sum.
struct Stretch {
  const double* first;
  const double* last;
  const double* sum;
};

// The kernels for θ of `Batches` batches; zero means any number.
template <std::size_t Batches>
struct Kernels {
  static std::size_t extent(const Trajectory& t) {
    return Batches != 0 ? Batches * kWidth : (t.dimension + kWidth - 1) / kWidth * kWidth;
  }
  static bool diagonal(const Trajectory& t) { return t.metric.kind == MetricKind::Diagonal; }

  static void take_gradient(Trajectory& t, Point& point, const double* gradient) {
    const std::size_t last = extent(t) - kWidth;
    double* scaled = diagonal(t) ? point.force : t.scratch[0];
    const auto take = [&](std::size_t i, Batch g) {
      store(point.gradient + i, g);
      store(scaled + i, g * load(t.metric.scale + i));
    };
    for (std::size_t i = 0; i < last; i += kWidth) take(i, load(gradient + i));
    const auto inside = load(kPositions) < Batch(static_cast<int>(t.dimension - last));
    take(last, xsimd::select(inside, load(gradient + last), Batch(0.)));
    if (!diagonal(t)) correlate(t, scaled, point.force);
  }

  // The second half kick of a leapfrog step. Returns the kinetic energy.
  static double kick(const Trajectory& t, const Point& point, double* momentum) {
    const double half_step = t.signed_step / 2;
    Batch squares(0.);
    for (std::size_t i = 0, size = extent(t); i < size; i += kWidth) {
      const Batch p = load(t.half_momentum + i) + half_step * load(point.force + i);
      store(momentum + i, p);
      squares += p * p;
    }
    return total(squares) / 2;
  }

  // The first half kick and the drift, into a point that is not in the set `taken`.
  static void drift(Trajectory& t, int origin, const double* momentum, std::uint64_t taken,
                    double* request) {
    t.pending = __builtin_ctzll(~taken);
    const Point& from = t.points[origin];
    double* position = t.points[t.pending].position;
    const double step = t.signed_step;
    const std::size_t size = extent(t);
    const auto move = [&](std::size_t i, Batch velocity) {
      const Batch x = load(from.position + i) + step * load(t.metric.scale + i) * velocity;
      store(position + i, x);
      store(request + i, x);
    };
    const bool direct = diagonal(t);
    for (std::size_t i = 0; i < size; i += kWidth) {
      const Batch p = load(momentum + i) + step / 2 * load(from.force + i);
      store(t.half_momentum + i, p);
      if (direct) move(i, p);
    }
    if (direct) return;
    correlate(t, t.half_momentum, t.scratch[0]);
    for (std::size_t i = 0; i < size; i += kWidth) move(i, load(t.scratch[0] + i));
  }

  // Whether two adjacent leaves make no U-turn. Writes their summed momentum.
  static bool join_leaves(const Trajectory& t, const double* a, const double* b, double* sum) {
    Batch along_a(0.);
    Batch along_b(0.);
    for (std::size_t i = 0, size = extent(t); i < size; i += kWidth) {
      const Batch both = load(a + i) + load(b + i);
      along_a += both * load(a + i);
      along_b += both * load(b + i);
      store(sum + i, both);
    }
    return int{total(along_a) > 0} + int{total(along_b) > 0} == 2;
  }

  // Likewise for two stretches: their union, and each with the nearest leaf of the other.
  static bool join(const Trajectory& t, const Stretch& a, const Stretch& b, double* sum) {
    Batch along[6] = {0., 0., 0., 0., 0., 0.};
    for (std::size_t i = 0, size = extent(t); i < size; i += kWidth) {
      const Batch both = load(a.sum + i) + load(b.sum + i);
      const Batch longer_a = load(a.sum + i) + load(b.first + i);
      const Batch longer_b = load(b.sum + i) + load(a.last + i);
      along[0] += both * load(a.first + i);
      along[1] += both * load(b.last + i);
      along[2] += longer_a * load(a.first + i);
      along[3] += longer_a * load(b.first + i);
      along[4] += longer_b * load(a.last + i);
      along[5] += longer_b * load(b.last + i);
      store(sum + i, both);
    }
    int passed = 0;
    for (const Batch& products : along) passed += int{total(products) > 0};
    return passed == 6;
  }

  static void start_subtree(Trajectory& t, std::uint64_t taken, double* request) {
    t.side = int{(t.directions & bit(t.depth)) != 0};
    t.signed_step = t.step_size * (2 * t.side - 1);
    t.leaf = 0;
    t.subtree_weight = 0;
    drift(t, t.ends[t.side], t.end_momentum[t.side], taken, request);
  }

  WORLDFORK_KERNEL static void begin(Trajectory& t, double* request) {
    Batch squares(0.);
    for (std::size_t i = 0, size = extent(t); i < size; i += kWidth) {
      const Batch p = load(t.momentum_sum + i);
      store(t.end_momentum[0] + i, p);
      store(t.end_momentum[1] + i, p);
      squares += p * p;
    }
    Point& start = t.points[t.draw];
    t.initial_energy = t.reference_energy = start.energy = total(squares) / 2 - start.log_density;
    t.candidate = t.ends[0] = t.ends[1] = t.draw;
    t.depth = 0;
    t.steps = 0;
    t.acceptance = 0;
    t.diverged = t.exhausted = t.turned = false;
    t.tree_weight = 1;
    t.directions = t.fixed_steps != 0 ? 1 : random_bits<std::uint64_t>(t.key, 0);
    start_subtree(t, bit(t.draw), request);
  }

  // A leaf whose index ends in k zeros begins subtrees up to level k; with k ones, it ends them.
  static double* first_of(const Trajectory& t, std::uint64_t leaf) {
    return t.first_momenta + __builtin_ctzll(leaf | bit(t.depth)) * t.stride;
  }

  // Completes the leapfrog step to the pending point, with no branch that depends on the tree.
  // Returns the logarithm of its weight.
  static double land(Trajectory& t, double log_density, const double* gradient) {
    double* const rooms[] = {first_of(t, t.leaf),
                             t.last_momenta + __builtin_ctzll(~t.leaf) * t.stride};
    t.momentum = t.fixed_steps != 0 ? t.momentum_sum : rooms[t.leaf & 1];
    Point& point = t.points[t.pending];
    take_gradient(t, point, gradient);
    point.log_density = log_density;
    const double energy = point.energy = kick(t, point, t.momentum) - log_density;
    ++t.steps;
    t.diverged = !(energy - t.initial_energy <= kDivergence && energy > -kInfinity);
    return t.reference_energy - energy;
  }

  WORLDFORK_KERNEL static void arrive(Trajectory* const* all, std::size_t count,
                                      const double* log_densities, const double* gradients) {
    for (std::size_t first = 0; first < count; first += kWidth) {
      const std::size_t end = first + kWidth < count ? first + kWidth : count;
      Batch logs(0.);
      for (std::size_t k = first; k < end; ++k) {
        const Batch own(land(*all[k], log_densities[k], gradients + k * all[k]->dimension));
        logs = xsimd::select(load(kPositions) == Batch(kPositions[k - first]), own, logs);
      }
      double weights[kWidth];
      store(weights, exp(logs));
      for (std::size_t k = first; k < end; ++k) all[k]->weight = weights[k - first];
    }
  }

  [[gnu::noinline]] WORLDFORK_KERNEL static bool advance_plain(Trajectory& t, double* request) {
    if (t.diverged) return true;
    if (t.steps < t.fixed_steps) {
      drift(t, t.pending, t.momentum_sum, bit(t.draw) | bit(t.pending), request);
      return false;
    }
    t.acceptance = t.weight < 1 ? t.weight : 1;
    if (uniform(t, 0) < t.acceptance) t.draw = t.pending;
    return true;
  }

  // Adds the pending point to the subtree's weight, and perhaps makes it the candidate.
  static void weigh(Trajectory& t) {
    const double energy = t.points[t.pending].energy;
    if (t.reference_energy - energy > kLargestExponent) [[unlikely]] {
      const double shrink = exponential(energy - t.reference_energy);
      t.tree_weight *= shrink;
      t.subtree_weight *= shrink;
      t.reference_energy = energy;
      t.weight = 1;
    }
    const double weight = t.weight;
    const double ratio =
        t.reference_energy == t.initial_energy ? weight : exponential(t.initial_energy - energy);
    t.acceptance += ratio < 1 ? ratio : 1;
    t.subtree_weight += weight;
    t.candidate = choose(uniform(t, 0) * t.subtree_weight <= weight, t.pending, t.candidate);
  }

  static bool finish(Trajectory& t) {
    t.acceptance /= static_cast<double>(static_cast<std::int64_t>(t.steps));
    return true;
  }

  [[gnu::noinline]] WORLDFORK_KERNEL static bool advance_tree(Trajectory& t, double* request) {
    if (t.diverged) return finish(t);
    const std::uint64_t leaf = t.leaf;
    const int merges = __builtin_ctzll(~leaf);
    const double* momentum = t.momentum;

    // Read before `weigh`, so that the next step need not wait for the weight.
    const int newest = t.pending;
    const std::uint64_t taken =
        bit(t.ends[0]) | bit(t.ends[1]) | bit(t.draw) | bit(t.candidate) | bit(newest);
    weigh(t);

    Stretch subtree{momentum, momentum, momentum};
    if (merges > 0) {
      double* sum = t.subtree_sums + merges * t.stride;
      subtree = {first_of(t, leaf - 1), momentum, sum};
      bool onward = join_leaves(t, subtree.first, momentum, sum);
      for (int level = 1; level < merges; ++level) {
        const Stretch earlier{first_of(t, leaf + 1 - bit(level + 1)),
                              t.last_momenta + level * t.stride, t.subtree_sums + level * t.stride};
        onward &= join(t, earlier, subtree, sum);
        subtree.first = earlier.first;
      }
      if (!onward && t.depth >= t.min_depth) return finish(t);
      t.turned |= !onward;
    }
    if (merges < t.depth) {
      ++t.leaf;
      drift(t, newest, momentum, taken, request);
      return false;
    }

    t.draw = choose(uniform(t, 1) * t.tree_weight < t.subtree_weight, t.candidate, t.draw);
    t.tree_weight += t.subtree_weight;
    ++t.depth;
    double* near_end = t.end_momentum[t.side];
    const Stretch tree{t.end_momentum[1 - t.side], near_end, t.momentum_sum};
    t.turned |= !join(t, tree, subtree, t.momentum_sum);
    if (t.turned && t.depth >= t.min_depth) return finish(t);
    t.exhausted = t.depth == t.max_depth;
    if (t.exhausted) return finish(t);
    for (std::size_t i = 0, size = extent(t); i < size; i += kWidth) {
      store(near_end + i, load(momentum + i));
    }
    t.ends[t.side] = newest;
    start_subtree(t, taken, request);
    return false;
  }
};

WORLDFORK_KERNEL void refresh(Trajectory& t) {
  Point& state = t.points[t.draw];
  Kernels<0>::take_gradient(t, state, state.gradient);
}

void arrive(Trajectory* const* all, std::size_t count, const double* log_densities,
            const double* gradients) {
  const std::size_t dimension = all[0]->dimension;
  if (dimension <= kWidth) return Kernels<1>::arrive(all, count, log_densities, gradients);
  if (dimension <= 2 * kWidth) return Kernels<2>::arrive(all, count, log_densities, gradients);
  Kernels<0>::arrive(all, count, log_densities, gradients);
}

bool advance(Trajectory& t, double* request) {
  if (t.fixed_steps != 0) return Kernels<0>::advance_plain(t, request);
  if (t.dimension <= kWidth) return Kernels<1>::advance_tree(t, request);
  if (t.dimension <= 2 * kWidth) return Kernels<2>::advance_tree(t, request);
  return Kernels<0>::advance_tree(t, request);
}

}  // namespace

const hamiltonian::TrajectoryKernels& trajectory_kernels() {
  static constexpr hamiltonian::TrajectoryKernels kKernels{refresh, Kernels<0>::begin, arrive,
                                                           advance};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA
