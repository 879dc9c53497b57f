// The plain matrix operations, apart from the rest because Eigen is slow to compile.
#pragma once

#include "worldfork/expr/op.hpp"

namespace worldfork {

void evaluate_matmul(const Dims& dims, Operands operands, std::span<double> result);
void evaluate_cholesky(const Dims& dims, Operands operands, std::span<double> result);
void evaluate_solve_lower(const Dims& dims, Operands operands, std::span<double> result);

}  // namespace worldfork
