// The addresses of one inference, and the set of them that each run has reached.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "worldfork/trace/shortcut.hpp"

namespace worldfork::worlds {

struct Place : Landmark {
  SiteKind kind = SiteKind::Sample;  ///< When it was last reached.
  std::uint32_t batch = 0;           ///< The collector's.
  std::uint64_t digest = 0;          ///< The fingerprint of its address.
  Address address;
  Location location;
  /// Of an observation: how many sites came before it in the last run, and how many gaps it had.
  std::uint32_t position = ~0U;
  std::uint32_t gaps = 0;
  bool masked = false;  ///< Whether the model says itself which entries are missing.
};

/// Numbers addresses in the order they are first reached, and tells them apart by fingerprint.
class Places {
 public:
  Places() { start_.next = &start_; }
  Places(const Places&) = delete;
  Places& operator=(const Places&) = delete;

  /// Stands before every run's first site.
  Place& start() { return start_; }
  Place* find(std::uint64_t fingerprint) {
    const std::uint32_t number = number_of(fingerprint);
    return number == kNone ? nullptr : &places_[number];
  }
  bool contains(std::uint64_t fingerprint) const { return number_of(fingerprint) != kNone; }
  Place& add(std::uint64_t fingerprint, const Address& address, const Location& location);
  std::size_t bytes() const { return places_.size() * (sizeof(Place) + 4 * sizeof(Slot)); }

 private:
  static constexpr std::uint32_t kNone = ~std::uint32_t{0};
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t number = kNone;
  };

  std::uint32_t number_of(std::uint64_t fingerprint) const;
  void enter(Slot slot);

  Place start_;
  std::deque<Place> places_;
  std::vector<Slot> slots_ = std::vector<Slot>(16);  // probed in order; at most half are used
  mutable std::uint32_t last_ = kNone;  // found or added; the one after it is tried first
};

/// A set of landmark numbers in words of 64, one of which is held by the run's cursor. Runs that go
/// straight through the numbers store nothing else; copies share the rest until they change it.
class Reached {
 public:
  bool contains(const Cursor& cursor, std::uint32_t number) const;
  /// Gives the cursor the word that holds `number`.
  void turn_to(Cursor& cursor, std::uint32_t number);

 private:
  struct Word {
    std::uint32_t index;
    std::uint64_t bits;
  };
  std::uint64_t load(std::uint32_t index) const;
  void save(std::uint32_t index, std::uint64_t bits);

  std::uint32_t full_begin_ = 0;  // a range of words with every bit set
  std::uint32_t full_end_ = 0;
  std::shared_ptr<std::vector<Word>> others_;  // by index
};

}  // namespace worldfork::worlds
