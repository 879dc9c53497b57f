// A graph whose likelihood is a sum of one term for each of its data.
//
// Each family of observations has its data along its first axis, or over its members in turn. An
// `Unsupported` error names a site that does not divide so.
#pragma once

#include <memory>

#include "worldfork/graph/model.hpp"

namespace worldfork {

/// The log likelihood of each of `data` data, at each row of `theta`.
Array datum_terms(const Graph& graph, std::size_t data, const Array& theta);

/// The prior, with each datum's log likelihood times its positive weight.
std::shared_ptr<const Model> weighted_model(const Graph& graph, const Array& weights);

}  // namespace worldfork
