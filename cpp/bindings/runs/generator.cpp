#include "bindings/runs/generator.hpp"

#include <memory>
#include <utility>

namespace worldfork::bindings {
namespace {

/// `bitgen_t` of NumPy's C interface.
struct BitGenerator {
  void* state;
  std::uint64_t (*next_uint64)(void*);
  std::uint32_t (*next_uint32)(void*);
  double (*next_double)(void*);
  std::uint64_t (*next_raw)(void*);
};

struct Source {
  BitGenerator interface;
  std::function<std::uint64_t()> next;
};

std::uint64_t next_word(void* state) { return static_cast<Source*>(state)->next(); }
std::uint32_t next_half(void* state) { return next_word(state) >> 32U; }
double next_double(void* state) { return static_cast<double>(next_word(state) >> 11U) * 0x1p-53; }

void release(void* interface) noexcept {
  delete static_cast<Source*>(static_cast<BitGenerator*>(interface)->state);
}

}  // namespace

nb::object make_generator(std::function<std::uint64_t()> source) {
  auto owned = std::make_unique<Source>();
  *owned = {{owned.get(), next_word, next_half, next_double, next_word}, std::move(source)};
  const nb::capsule capsule(&owned.release()->interface, "BitGenerator", release);
  return nb::module_::import_("worldfork._state").attr("generator_on")(capsule);
}

}  // namespace worldfork::bindings
