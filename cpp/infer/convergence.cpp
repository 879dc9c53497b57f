// The diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Each chain counts as
// its two halves; of an odd number of draws, the middle one is left out.
#include "worldfork/infer/convergence.hpp"

#include <algorithm>
#include <bit>
#include <boost/sort/pdqsort/pdqsort.hpp>
#include <cmath>
#include <ranges>
#include <unsupported/Eigen/FFT>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/scalar.hpp"

namespace worldfork {
namespace {

using Eigen::Index;
using Halves = Eigen::ArrayXXd;  // a column for each half of a chain

constexpr std::size_t kFewestDraws = 8;
constexpr double kTail = 0.05;
constexpr Convergence kUnknown{kNaN, kNaN, kNaN, kNaN, kNaN};

/// The variance and the autocorrelation of some halves.
class Mixing {
 public:
  void read(const Halves& x) {
    means_ = x.colwise().mean();
    centred_ = x.rowwise() - means_;
    by_transform_.resize(0);
    const auto length = static_cast<double>(x.rows());
    const double between =
        (means_ - means_.mean()).square().sum() / static_cast<double>(x.cols() - 1);
    const double biased = autocovariance(0);
    within_ = biased * length / (length - 1);
    pooled_ = biased + between;
  }

  double r_hat() const { return std::sqrt(pooled_ / within_); }

  /// By the initial monotone sequence of Geyer (1992), over pairs of lags.
  double effective_size() {
    const auto size = static_cast<double>(centred_.size());
    if (pooled_ == 0) return size;
    double even = 1, pair = even + correlation(1), least = pair, time = -1;
    for (Index lag = 2; pair > 0 && lag + 2 < centred_.rows(); lag += 2) {
      least = std::min(least, pair);
      time += 2 * least;
      even = correlation(lag);
      pair = even + correlation(lag + 1);
    }
    if (even > 0 || pair >= 0) time += even;
    return size / std::max(time, 1 / std::log10(size));
  }

 private:
  // Good chains need only a few lags. Past this many, one transform is the quicker way to the rest.
  static constexpr Index kDirectLags = 100;

  double correlation(Index lag) { return 1 - (within_ - autocovariance(lag)) / pooled_; }

  double autocovariance(Index lag) {
    if (lag >= kDirectLags && by_transform_.size() == 0) transform();
    const Index overlap = centred_.rows() - lag;
    double sum = 0;
    if (lag >= kDirectLags) {
      sum = by_transform_[lag];
    } else {
      for (const auto half : centred_.colwise())
        sum += (half.head(overlap) * half.tail(overlap)).sum();
    }
    return sum / static_cast<double>(centred_.size());
  }

  void transform() {
    const auto padded =
        static_cast<Index>(std::bit_ceil(2 * static_cast<std::size_t>(centred_.rows())));
    Eigen::VectorXd series = Eigen::VectorXd::Zero(padded);
    Eigen::VectorXcd spectrum, power = Eigen::VectorXcd::Zero(padded);
    for (const auto half : centred_.colwise()) {
      series.head(half.size()) = half;
      fft_.fwd(spectrum, series);
      power.real() += spectrum.cwiseAbs2();
    }
    fft_.inv(by_transform_, power);
  }

  Eigen::Array<double, 1, Eigen::Dynamic> means_;
  Halves centred_;
  Eigen::VectorXd by_transform_;
  Eigen::FFT<double> fft_;
  double within_ = 0, pooled_ = 0;
};

/// Works through scalars that have the same number of draws.
class Diagnoser {
 public:
  explicit Diagnoser(std::size_t size) : sorted_(size), folded_(size), scores_(2 * size, kNaN) {}

  /// Overwrites `x`.
  Convergence operator()(Halves& x) {
    const double origin = x(0), largest = (x - origin).abs().maxCoeff<Eigen::PropagateNaN>();
    if (!std::isnormal(largest)) return kUnknown;
    sort(x);
    Convergence result{};
    result.ess_tail = std::min(effective_size_below(x, kTail), effective_size_below(x, 1 - kTail));

    // In these units no power of a value overflows. Distinct values may round to one.
    const double unit = std::ldexp(1.0, std::ilogb(largest));
    x = (x - origin) * (1 / unit);
    const auto size = static_cast<double>(x.size());
    work_ = (x - x.mean()).square();
    const double variance = work_.mean(), fourth = (work_ - variance).square().mean();
    result.mcse_sd = unit * std::sqrt(fourth / effective_size(work_) / variance / 4);
    result.mcse_mean = unit * std::sqrt(variance * size / (size - 1) / effective_size(x));

    read_scores(sorted_);
    result.ess_bulk = mixing_.effective_size();
    const double of_location = mixing_.r_hat();
    read_scores(folded_);
    result.r_hat = std::fmax(of_location, mixing_.r_hat());
    return result;
  }

 private:
  struct Draw {
    double value;
    Index place;
  };

  /// Orders the draws by value, and by their distance from the median.
  void sort(const Halves& x) {
    const auto less = [](const Draw& a, const Draw& b) { return a.value < b.value; };
    for (Index i = 0; i < x.size(); ++i) sorted_[i] = {x(i), i};
    boost::sort::pdqsort_branchless(sorted_.begin(), sorted_.end(), less);
    // Distances are from the nearer of the two middle values, so that rounding cannot break their
    // tie.
    const std::size_t half = sorted_.size() / 2;
    const auto side = [&](std::size_t first, std::size_t step) {
      return [&, first, step](std::size_t k) {
        const Draw& draw = sorted_[first + k * step];
        return Draw{std::abs(draw.value - sorted_[first].value), draw.place};
      };
    };
    const auto steps = std::views::iota(std::size_t{0}, half);
    std::ranges::merge(steps | std::views::transform(side(half - 1, ~std::size_t{0})),
                       steps | std::views::transform(side(half, 1)), folded_.begin(), less);
  }

  double effective_size(const Halves& x) {
    mixing_.read(x);
    return mixing_.effective_size();
  }

  double effective_size_below(const Halves& x, double level) {
    const auto rank = static_cast<std::size_t>(level * static_cast<double>(x.size() - 1));
    work_ = (x <= sorted_[rank].value).cast<double>();
    return effective_size(work_);
  }

  /// Takes each draw's normal score as its value. Equal draws share their mean rank.
  void read_scores(const std::vector<Draw>& ordered) {
    const auto size = static_cast<double>(ordered.size());
    for (std::size_t first = 0, end = 0; first < ordered.size(); first = end) {
      while (end < ordered.size() && ordered[end].value == ordered[first].value) ++end;
      double& score = scores_[first + end];
      const double rank = static_cast<double>(first + end + 1) / 2;
      if (std::isnan(score)) score = ndtri((rank - 0.375) / (size + 0.25));
      for (std::size_t k = first; k < end; ++k) work_(ordered[k].place) = score;
    }
    mixing_.read(work_);
  }

  std::vector<Draw> sorted_, folded_;
  std::vector<double> scores_;  // by twice the rank, less one; NaN until needed
  Halves work_;
  Mixing mixing_;
};

}  // namespace

std::vector<Convergence> convergence(const Array& values, std::size_t chains) {
  const Shape& shape = values.shape();
  if (shape.rank() == 0 || chains == 0 || shape[0] % chains != 0) {
    fail(Cause::Data, "values of shape ", shape, " are not the draws of ", chains, " chains");
  }
  const std::size_t draws = shape[0] / chains, length = draws / 2;
  const std::size_t entries = shape.slice(1, shape.rank()).size();
  std::vector<Convergence> result(entries, kUnknown);
  if (draws < kFewestDraws) return result;

  Halves x(length, 2 * chains);
  Diagnoser diagnose(x.size());
  for (std::size_t entry = 0; entry < entries; ++entry) {
    for (std::size_t half = 0; half < 2 * chains; ++half) {
      const std::size_t first = half / 2 * draws + half % 2 * (draws - length);
      for (std::size_t k = 0; k < length; ++k)
        x(half * length + k) = values[(first + k) * entries + entry];
    }
    result[entry] = diagnose(x);
  }
  return result;
}

}  // namespace worldfork
