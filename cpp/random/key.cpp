#include "worldfork/random/key.hpp"

#include <random>

namespace worldfork {

Key Key::from_seed(std::optional<std::uint64_t> seed) {
  if (!seed) {
    std::random_device device;
    seed = std::uniform_int_distribution<std::uint64_t>()(device);
  }
  return Key{*seed}.split(0);
}

}  // namespace worldfork
