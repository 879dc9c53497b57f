// The part of the worlds engine that is compiled into a C++ model.
//
// A scalar site that no rule covers needs no `Site`. The engine numbers each address once and
// remembers which came next, so such a site compares one fingerprint, sets one bit of the run's set
// of addresses, and draws from a key that depends only on its position in the run. Nothing is
// recorded: a replay draws the same value again. Every other site goes through `offer`.
#pragma once

#include <cstdint>
#include <exception>

#include "worldfork/random/key.hpp"
#include "worldfork/trace/program.hpp"

namespace worldfork {

/// An address that some run has reached.
struct Landmark {
  std::uint64_t ticket = 0;  ///< Matches while a site here may take the shortcut.
  Landmark* next = nullptr;  ///< What last came after it.
  std::uint32_t number = 0;
  bool watched = false;
};

/// A summary of a run so far, which its replay must reproduce.
struct Tally {
  std::uint64_t events = 0;     ///< Sites and effects.
  std::uint64_t addresses = 0;  ///< A digest.
  double figures = 0;           ///< The sum of one value or log density from each site.
};

/// Where a run stands.
struct Cursor {
  Landmark* last = nullptr;
  Key key;
  Tally tally;
  /// Which of the landmarks numbered from `64 * word` the run has reached.
  std::uint64_t reached = 0;
  std::uint32_t word = 0;

  void pass(Landmark& landmark) {
    reached |= std::uint64_t{1} << landmark.number % 64;
    last = &landmark;
    ++tally.events;
    tally.addresses = tally.addresses * 33 + landmark.number;
  }
  /// For the site just passed, or one `ahead` of it: the words of `key`, which are the run's own
  /// stream, shifted by a second Weyl sequence. Two such streams meet only after some 2^32 sites.
  Key site_key(std::uint64_t ahead = 0) const {
    return {key.value + (tally.events + ahead) * 0xda942042e4dd58b5ULL};
  }
};

/// The engine as a C++ model sees it.
class Shortcut : public Runtime {
 public:
  /// Passes a site, if it is the one expected and nothing else is due.
  [[gnu::always_inline]] bool expect(std::uint64_t fingerprint, SiteKind kind) {
    Cursor& cursor = *cursor_;
    Landmark& next = *cursor.last->next;
    if (next.ticket != ticket(fingerprint, kind) || cursor.tally.events >= stop_ ||
        next.number / 64 != cursor.word || (cursor.reached >> next.number % 64 & 1) != 0) {
      return false;
    }
    cursor.pass(next);
    return true;
  }
  /// Whether `admit` can do without the address.
  virtual bool knows(std::uint64_t fingerprint) const = 0;
  /// Passes a site that was not expected, unless it must be offered.
  virtual bool admit(std::uint64_t fingerprint, SiteKind kind, const Address& address,
                     const Location& location) = 0;

  /// Whether a site that changes nothing must still be reached.
  bool keeps_traces() const { return traced_; }

  Key next_site_key() const { return cursor_->site_key(1); }

  // These three concern the site just passed.
  Key site_key() const { return cursor_->site_key(); }
  [[gnu::always_inline]] void take(double value, DType dtype) {
    cursor_->tally.figures += value;
    if (cursor_->last->watched) note(value, dtype);
  }
  [[gnu::always_inline]] void weigh(double log_weight, bool barrier) {
    cursor_->tally.figures += log_weight;
    log_weight_ += log_weight;
    if (barrier && cursor_->tally.events >= first_pause_) coroutine_->suspend();
  }

  /// `visit` in three steps, so that no frame owns a `Site` while the run is suspended.
  virtual void offer(Site site) = 0;
  virtual void settle() = 0;
  virtual const Expr& answer() const = 0;
  /// In place of `offer`: the site could not be made, and the inference fails at `settle`.
  virtual void fault(std::exception_ptr error) = 0;

 protected:
  std::uint64_t ticket(std::uint64_t fingerprint, SiteKind kind) const {
    return (fingerprint + static_cast<std::uint64_t>(kind)) ^ salt_;
  }
  virtual void note(double value, DType dtype) = 0;

  // Of the run in progress.
  Cursor* cursor_ = nullptr;
  Coroutine* coroutine_ = nullptr;
  double log_weight_ = 0;

  bool traced_ = false;
  std::uint64_t salt_ = 0;         ///< Changes with the policy, which voids every ticket.
  std::uint64_t stop_ = 0;         ///< From this many events on, `expect` declines.
  std::uint64_t first_pause_ = 0;  ///< Barriers before this many events are passed.
};

}  // namespace worldfork
