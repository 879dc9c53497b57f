#pragma once

#include "infer/hamiltonian/driver.hpp"

namespace worldfork::hamiltonian {

/// Moves each chain that is stranded where there is almost no mass to the place of the best one,
/// and returns how many it moved. The chains are between transitions, early in their warm-up.
std::size_t rescue_stranded(std::deque<Record>& records);
/// The log mass around a chain, its log density, and the margin by which a stranded chain is behind
/// the one of most mass in both.
Array standing(const Record& record);

}  // namespace worldfork::hamiltonian
