#pragma once

#include <cstddef>

namespace worldfork {

/// A `Function` whose `pull_back` would repeat the work of `evaluate`. Given a result that is too
/// long, it fills the rest with notes for `pull_back`, where their adjoints are ignored.
class TakesNotes {
 public:
  virtual ~TakesNotes() = default;
  virtual std::size_t room_for_notes(std::size_t first_operand_size) const = 0;
};

}  // namespace worldfork
