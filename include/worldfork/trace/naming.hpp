#pragma once

#include <cstdint>
#include <span>

#include "worldfork/core/address.hpp"
#include "worldfork/random/key.hpp"
#include "worldfork/trace/site.hpp"

namespace worldfork {

/// A 64-bit digest of an address, extended by `part`. For a literal word it folds to a constant.
[[gnu::always_inline]] inline std::uint64_t fingerprint(std::uint64_t before, const Part& part) {
  std::uint64_t code = part.number() + 0x632be59bd9b4e019ULL;
  if (part.is_word()) {
#pragma GCC unroll 16
    for (const char letter : part.word()) {
      code = (code ^ static_cast<unsigned char>(letter)) * 0x100000001b3ULL;  // FNV-1a
    }
    code = random_bits<std::uint64_t>(code, 1);
  }
  const std::uint64_t product = (before ^ code) * 0x9e3779b97f4a7c15ULL;
  return product ^ (product >> 32);
}

[[gnu::always_inline]] inline std::uint64_t fingerprint(std::uint64_t before,
                                                        std::span<const Part> parts) {
#pragma GCC unroll 4
  for (const Part& part : parts) before = fingerprint(before, part);
  return before;
}

/// Turns the names that a C++ model writes into addresses: the scopes, the name, and then the steps
/// of the enclosing scans, outermost first. It borrows the naming and the name it was made from, so
/// it is trivially destructible.
class Naming {
 public:
  Naming() = default;
  Naming scoped(const Name& name) const {
    Naming inner = *this;
    inner.scope_ = this;
    inner.name_ = &name;
    inner.prefix_ = worldfork::fingerprint(prefix_, name.parts());
    return inner;
  }
  Naming stepped(std::int64_t step) const {
    Naming inner = *this;
    inner.scan_ = this;
    inner.step_ = step;
    return inner;
  }

  /// A name with no parts stands for the file, the line and a count of the run's visits there.
  Address address(const Name& name, const Location& location, Interpreter& interpreter) const;
  /// That of `address(name)`, for a name with parts.
  [[gnu::always_inline]] std::uint64_t fingerprint(const Name& name) const {
    const std::uint64_t digest = worldfork::fingerprint(prefix_, name.parts());
    return scan_ == nullptr ? digest : add_steps(digest);
  }

 private:
  void add_scopes(Address& address) const;
  void add_steps(Address& address) const;
  std::uint64_t add_steps(std::uint64_t digest) const;

  const Naming* scope_ = nullptr;  // outside the innermost scope, whose name is `name_`
  const Name* name_ = nullptr;
  const Naming* scan_ = nullptr;  // outside the innermost scan, which is at `step_`
  std::int64_t step_ = 0;
  std::uint64_t prefix_ = 0;
};

}  // namespace worldfork
