#pragma once

#include <mutex>
#include <unordered_map>
#include <vector>

#include "worldfork/trace/population.hpp"

namespace worldfork::steps {

/// The sites of one step: what the policy says of each, and the values of those that are watched.
/// Selectors are asked once a site, and one at a time.
class Ledger {
 public:
  struct Entry {
    Address address;
    SiteKind kind = SiteKind::Sample;
    DType dtype = DType::Real;
    Shape shape;
    const Rule* rule = nullptr;
    const Array* pin = nullptr;
    bool witnessed = false;
    bool quick = false;  ///< Whether a lane that takes no pin can do without a `Site`.
    bool given = false;  ///< Whether it is a scalar whose pin is a constraint on every lane.
    bool watched = false;
    std::vector<double> values;          ///< If watched: as `Sink::column`.
    std::vector<std::uint8_t> reached;   ///< If watched: by lane.
    std::pair<Lane, std::size_t> first;  ///< The first lane to reach it, after how many sites.

    bool describes(SiteKind other_kind, DType other_dtype, const Shape& other_shape) const {
      return kind == other_kind && dtype == other_dtype && shape == other_shape;
    }
  };

  /// The arguments must last until `flush`.
  void open(const Step& step, const Launch& launch);
  /// Whether anything depends on the names of sites.
  bool needs_names() const;
  /// Whether lanes may be stepped on several threads.
  bool concurrent() const;
  const Step& step() const { return *step_; }
  std::size_t lanes() const { return lanes_; }
  const Limits& limits() const { return launch_->limits; }

  /// It may be called on any thread, and the entry lasts until the next `open`.
  Entry& enter(const Address& address, SiteKind kind, DType dtype, const Shape& shape,
               std::pair<Lane, std::size_t> place);
  /// Gives the sink the watched values, in the order in which one thread would have met the sites.
  void flush();

 private:
  void consult(Entry& entry);
  bool wants_terms() const;

  const Step* step_ = nullptr;
  const Launch* launch_ = nullptr;
  std::size_t lanes_ = 0, bytes_ = 0;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Entry>> entries_;  // those after `used_` only keep their memory
  std::size_t used_ = 0;
  std::unordered_multimap<Address, Entry*> by_address_;
};

}  // namespace worldfork::steps
