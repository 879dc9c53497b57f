// Quantiles by bisection, for laws with no inverse in closed form.
#pragma once

#include <functional>

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// The least double from `low` to `high` at which `reached` holds, or `high`. `reached` must be
/// monotone. It takes at most 64 steps, whatever the scale of the answer.
double bisect(const std::function<bool(double)>& reached, double low, double high);

/// Inverts `law.log_tail`. The result differentiates if the law is continuous.
Expr search_quantile(const Law& law, const Expr& log_probability, Tail tail);

}  // namespace worldfork
