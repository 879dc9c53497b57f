// Splittable counter-based keys, on the SplitMix64 generator (Steele, Lea and Flood 2014).
#pragma once

#include <cstdint>
#include <optional>

namespace worldfork {

/// Word `counter` of the stream `key`. `Word` is `uint64_t` or a vector of them.
template <class Word>
[[gnu::always_inline]] constexpr Word random_bits(Word key, Word counter) {
  Word z = key + counter * Word(0x9e3779b97f4a7c15ULL);
  z = (z ^ (z >> 30)) * Word(0xbf58476d1ce4e5b9ULL);
  z = (z ^ (z >> 27)) * Word(0x94d049bb133111ebULL);
  return z ^ (z >> 31);
}

/// Names one stream of random words and a tree of independent streams below it.
struct Key {
  std::uint64_t value = 0;

  /// The root key of a seed; with no seed, a fresh one from the operating system.
  static Key from_seed(std::optional<std::uint64_t> seed);

  constexpr std::uint64_t bits(std::uint64_t counter) const { return random_bits(value, counter); }
  /// Child `index`. Children are unrelated to each other and to this key's own words.
  constexpr Key split(std::uint64_t index) const {
    return {random_bits(random_bits<std::uint64_t>(value ^ 0xd1b54a32d192ed03ULL, 1), index)};
  }

  bool operator==(const Key&) const = default;
};

}  // namespace worldfork
