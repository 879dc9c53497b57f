#include "worldfork/random/key.hpp"

#include <random>

#include "random/enclosure.hpp"

namespace worldfork {

Key Key::from_seed(std::optional<std::uint64_t> seed) {
  if (Enclosure* run = Enclosure::current()) {
    run->note_sampler();
    if (!seed) seed = run->inner_seed();
  }
  if (!seed) {
    std::random_device device;
    seed = std::uniform_int_distribution<std::uint64_t>()(device);
  }
  return Key{*seed}.split(0);
}

}  // namespace worldfork
