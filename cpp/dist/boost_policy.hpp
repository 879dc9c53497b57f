#pragma once

#include <boost/math/policies/policy.hpp>

namespace worldfork {

namespace policies = boost::math::policies;

/// Boost.Math in plain doubles, giving NaN or infinity where it would throw.
using QuietPolicy = policies::policy<
    policies::promote_double<false>, policies::domain_error<policies::ignore_error>,
    policies::pole_error<policies::ignore_error>, policies::overflow_error<policies::ignore_error>,
    policies::evaluation_error<policies::ignore_error>,
    policies::rounding_error<policies::ignore_error>>;

}  // namespace worldfork
