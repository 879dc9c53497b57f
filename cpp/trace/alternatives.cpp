#include "trace/alternatives.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

[[noreturn]] void refuse(const Site& site) {
  fail(Cause::Unsupported, describe(site),
       ": its support is not finite, so it cannot be enumerated; bound it with Truncated if it is "
       "a count, give it a value, or use a sampler");
}

/// The next way to split the same total, in lexicographic order. False after the last.
bool next_split(std::vector<double>& counts) {
  std::size_t last = counts.size() - 1;
  while (last > 0 && counts[last] == 0) --last;
  if (last == 0) return false;
  ++counts[last - 1];
  const double rest = std::exchange(counts[last], 0) - 1;
  counts.back() = rest;
  return true;
}

}  // namespace

Alternatives::Alternatives(const Site& site, std::size_t most)
    : shape_(site.shape),
      dtype_(site.law.dtype()),
      width_(site.law.event_shape().size()),
      events_(site.batch_shape().size()) {
  if (shape_.size() == 0) events_.clear();
  const Support support = site.law.support();
  if (support.kind == Support::Kind::Point) {
    const Array point = broadcast_to(support.low, shape_).array();
    width_ = 1;
    events_.clear();
    for (const double element : point.elements()) events_.push_back({element});
  } else if (support.kind == Support::Kind::Counts) {
    add_counts(site, support, most);
  } else if (support.kind == Support::Kind::Integer && site.law.event_shape().rank() == 0) {
    add_integers(site, support, most);
  } else if (support.kind == Support::Kind::Integer) {
    // The entries of an event have no densities of their own, so none is left out.
    width_ = 1;
    events_.resize(shape_.size());
    add_integers(site, support, most);
  } else if (!events_.empty()) {
    refuse(site);
  }
  for (const std::vector<double>& values : events_) {
    const std::size_t count = values.size() / width_;
    size_ = count != 0 && size_ > most / count ? most + 1 : size_ * count;
  }
}

void Alternatives::add_integers(const Site& site, const Support& support, std::size_t most) {
  const Array low = broadcast_to(support.low, shape_).array();
  const Array high = broadcast_to(support.high, shape_).array();
  double widest = 0;
  for (std::size_t i = 0; i < low.size(); ++i) widest = std::max(widest, high[i] - low[i]);
  if (!std::isfinite(widest)) refuse(site);
  if (widest * static_cast<double>(low.size()) > static_cast<double>(most) * 64) {
    events_.clear();
    size_ = most + 1;
    return;
  }
  const bool separable = site.law.event_shape().rank() == 0;
  for (std::size_t step = 0; step <= static_cast<std::size_t>(widest); ++step) {
    const auto offset = static_cast<double>(step);
    const Expr value = minimum(Expr(low) + offset, Expr(high)).as(dtype_);
    const Array density = separable ? site.law.log_prob(value).array() : Array::full(shape_, 0);
    for (std::size_t i = 0; i < low.size(); ++i) {
      if (low[i] + offset > high[i] || density[i] == -kInfinity) continue;
      events_[i].push_back(low[i] + offset);
      if (events_[i].size() > most) return;
    }
  }
}

void Alternatives::add_counts(const Site& site, const Support& support, std::size_t most) {
  const Array totals = broadcast_to(support.high, site.batch_shape()).array();
  for (std::size_t i = 0; i < events_.size(); ++i) {
    std::vector<double> counts(width_);
    counts.back() = totals[i];
    for (bool more = true; more && events_[i].size() / width_ <= most; more = next_split(counts)) {
      events_[i].insert(events_[i].end(), counts.begin(), counts.end());
    }
    if (events_[i].size() / width_ > most) events_.resize(i + 1);
  }
}

Array Alternatives::operator[](std::size_t index) const {
  Array value = Array::uninitialised(shape_, dtype_);
  for (std::size_t i = events_.size(); i-- > 0;) {
    const std::size_t count = events_[i].size() / width_;
    std::copy_n(&events_[i][index % count * width_], width_, &value.fill_span()[i * width_]);
    index /= count;
  }
  return value;
}

}  // namespace worldfork
