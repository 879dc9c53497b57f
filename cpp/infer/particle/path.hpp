// Single runs, taken out of their populations and put together again as a result.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "infer/sweep.hpp"
#include "worldfork/trace/chance.hpp"

namespace worldfork::particle {

/// One run's watched sites and return value.
struct Path {
  struct Field {
    Address address;
    SiteKind kind;
    Shape shape;
    DType dtype;
  };

  /// Paths that reach the same sites mostly share them.
  std::shared_ptr<const std::vector<Field>> fields;
  std::vector<double> values;  ///< Field after field.
  Returns returned;            ///< As of a population of one.

  std::optional<Array> find(const Address& address) const;
};

/// The place of a row among those that have the site.
std::optional<std::size_t> place_of(const Column& column, Lane row);
/// `like` may be null; otherwise its fields are shared if they are the same.
Path trace_path(const Ancestry& ancestry, const Returns& returns, Lane lane, const Path* like);
/// A run of a finished sweep that has weight, in proportion to it.
Path draw_path(Sweep& sweep, Chance& chance, const Path* like);

/// What the runs of each part returned, in turn.
Returns join_returns(std::span<const Returns* const> parts);

/// Stops a result from outgrowing `limit` bytes: `held` is the sum of `bytes_of` its paths.
void check_room(std::size_t held, std::size_t limit);
std::size_t bytes_of(const Path& path);

/// A result with a draw for each path, and the sites of them that `options` keeps. A path that
/// repeats the one before is stored once. With no weights, they are equal.
Posterior gather(std::string method, const Model& model, const SmcOptions& options,
                 std::span<const Path* const> paths, std::vector<double> weights = {});

}  // namespace worldfork::particle
