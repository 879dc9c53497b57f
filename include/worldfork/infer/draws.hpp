#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "worldfork/trace/ancestry.hpp"

namespace worldfork {

/// The element of an array of `shape` that lies at `entry` of one of the same rank, if any does.
std::optional<std::size_t> element_at(const Shape& other, const Shape& shape, std::size_t entry);

/// Weighted runs, read by name. Paths stay in their tree, so a summary costs the size of the tree,
/// and only `values` spells out every run.
///
/// A name stands for the sites that belong to it, stacked: one axis for each integer in the
/// addresses, over the values that it takes, in increasing order. Addresses that fill no grid, such
/// as paths in a tree, share one axis. Summaries of a site are over the runs that have it.
class Draws {
 public:
  /// `weights` need not be normalised; with none, they are equal.
  explicit Draws(Ancestry ancestry, std::vector<double> weights = {});
  /// The runs are the first axis of `values`, which become the only site.
  static Draws of(const Address& name, const Array& values, std::vector<double> weights = {});

  std::size_t size() const { return ancestry_.lanes(); }
  std::span<const double> weights() const { return weights_.back(); }
  const Ancestry& ancestry() const { return ancestry_; }
  /// These runs, equally weighted.
  Draws select(std::span<const Lane> lanes) const;

  /// Names that cover every site once, in the order they were reached.
  const std::vector<Address>& names() const { return names_; }
  bool contains(const Address& name) const;
  /// For each entry of a name's stack, a label such as `x[3]`; empty where no site fills it.
  std::vector<std::string> labels(const Address& name) const;

  /// Of one run's entry in `values`.
  Shape shape(const Address& name) const;
  /// The site in each cell of a name's stack; empty where there is none.
  std::vector<Address> addresses(const Address& name) const;
  /// The last axes of a name's stack, which are wide enough for each of its sites.
  Shape site_shape(const Address& name) const;

  struct Values {
    Array values;   ///< Runs first; NaN where a run lacks the entry.
    Array present;  ///< A scalar 1 when every run has every entry.
  };
  Values values(const Address& name) const;
  Array mean(const Address& name) const;
  Array sd(const Address& name) const;
  /// The levels are the first axis.
  Array quantiles(const Address& name, std::span<const double> levels) const;

 private:
  struct Piece {
    std::size_t generation;
    std::size_t column;
  };
  struct Record {
    Address address;
    std::vector<Piece> pieces;
  };
  struct Stack;
  using Summarise = std::function<void(std::span<const double> values,
                                       std::span<const double> weights, std::span<double> result)>;

  const Column& column(const Piece& piece) const;
  std::vector<const Record*> records(const Address& name) const;
  Stack stack(const Address& name) const;
  Array summarise(const Address& name, const Shape& each, const Summarise& summarise) const;

  Ancestry ancestry_;
  std::vector<std::vector<double>> weights_;  // by generation: the weight of each row's descendants
  std::unordered_map<Address, std::vector<Record>> families_;
  std::vector<Address> names_;
};

}  // namespace worldfork
