// A random start can lead into a local mode that no trajectory leaves. The mass around a chain is
// estimated as in Laplace's method, with its metric for the covariance. Only a chain that is far
// behind in both mass and density is moved, so that modes that matter still show in R-hat.
#include "infer/hamiltonian/rescue.hpp"

#include <algorithm>
#include <cmath>

namespace worldfork::hamiltonian {
namespace {

double log_density(const Record& record) { return record.chain.last_transition().log_density; }
double log_mass(const Record& record) {
  return log_density(record) + record.chain.metric().log_volume();
}
// The log densities of two draws of one Gaussian differ with a standard deviation of √d.
double margin_of(const Record& record) {
  return 10 + 3 * std::sqrt(static_cast<double>(record.chain.position().size()));
}

}  // namespace

Array standing(const Record& record) {
  return Array(std::vector{log_mass(record), log_density(record), margin_of(record)});
}

std::size_t rescue_stranded(std::deque<Record>& records) {
  const Record& best = *std::ranges::max_element(records, {}, log_mass);
  const double margin = margin_of(best);
  std::size_t moved = 0;
  for (Record& record : records) {
    if (log_mass(record) < log_mass(best) - margin &&
        log_density(record) < log_density(best) - margin) {
      record.chain.follow(best.chain);
      ++moved;
    }
  }
  return moved;
}

}  // namespace worldfork::hamiltonian
