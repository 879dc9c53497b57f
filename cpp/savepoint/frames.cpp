// Reads the call-site table of the Itanium C++ ABI's language-specific data area. A call with a
// landing pad has cleanup code or a handler; a call that the table leaves out may not throw.
#include "savepoint/frames.hpp"

#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <vector>

namespace worldfork {
namespace {

constexpr std::uint8_t kOmitted = 0xff;
constexpr std::uint8_t kLeb128 = 0x01;
constexpr std::uint8_t kFourBytes = 0x03;

std::uint64_t read(const std::uint8_t*& at, std::uint8_t encoding) {
  if (encoding == kFourBytes) {
    std::uint32_t value = 0;
    std::memcpy(&value, at, sizeof value);
    at += sizeof value;
    return value;
  }
  std::uint64_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    value |= std::uint64_t{*at & 0x7fU} << shift;
    if ((*at++ & 0x80U) == 0) return value;
  }
}

/// Steps over these bytes of x86-64 code, if they come next.
bool skip(const std::uint8_t*& code, std::initializer_list<std::uint8_t> bytes) {
  if (!std::equal(bytes.begin(), bytes.end(), code)) return false;
  code += bytes.size();
  return true;
}

/// Steps over a direct call, and gives its target; null if none comes next.
const std::uint8_t* skip_call(const std::uint8_t*& code) {
  if (!skip(code, {0xe8})) return nullptr;
  const auto distance = static_cast<std::int32_t>(read(code, kFourBytes));
  return code + distance;
}

/// Clang gives a `noexcept` function a landing pad, which hands the exception straight to a helper
/// that makes two calls and ends there: to begin the catch, and to terminate.
bool terminates(const std::uint8_t* pad) {
  const std::uint8_t* helper = skip(pad, {0x48, 0x89, 0xc7}) ? skip_call(pad) : nullptr;
  if (helper == nullptr) return false;
  const std::uint8_t* code = helper;
  skip(code, {0xf3, 0x0f, 0x1e, 0xfa});                                            // endbr64
  if (!skip(code, {0x50}) && !skip(code, {0x55, 0x48, 0x89, 0xe5})) return false;  // a prologue
  return skip_call(code) != nullptr && skip_call(code) != nullptr &&
         _Unwind_FindEnclosingFunction(const_cast<std::uint8_t*>(code + 1)) != helper;
}

/// Of the call at `address` in `function`, whose table is at `at`.
Frames look_up(const std::uint8_t* at, std::uintptr_t function, std::uintptr_t address) {
  if (at == nullptr) return Frames::Flat;
  const std::uintptr_t offset = address - function;
  if (*at++ != kOmitted) return Frames::Owning;  // landing pads with a base of their own
  if (*at++ != kOmitted) read(at, kLeb128);      // the table of caught types
  const std::uint8_t encoding = *at++;
  if (encoding != kLeb128 && encoding != kFourBytes) return Frames::Owning;
  const std::uint64_t bytes = read(at, kLeb128);
  for (const std::uint8_t* end = at + bytes; at < end;) {
    const std::uint64_t start = read(at, encoding);
    const std::uint64_t length = read(at, encoding);
    const std::uint64_t landing_pad = read(at, encoding);
    read(at, kLeb128);  // the action
    if (offset >= start && offset < start + length) {
      if (landing_pad == 0) return Frames::Flat;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the unwinder gives addresses as integers
      const auto* pad = reinterpret_cast<const std::uint8_t*>(function + landing_pad);
      return terminates(pad) ? Frames::Sealed : Frames::Owning;
    }
  }
  return Frames::Sealed;
}

/// Identifies the executable or shared object that holds `address`.
const void* object_of(std::uintptr_t address) {
  struct Search {
    std::uintptr_t address;
    const void* object;
  } search{address, nullptr};
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* data) {
        auto& wanted = *static_cast<Search*>(data);
        for (int i = 0; i < info->dlpi_phnum; ++i) {
          const auto& segment = info->dlpi_phdr[i];
          if (segment.p_type == PT_LOAD &&
              wanted.address - info->dlpi_addr - segment.p_vaddr < segment.p_memsz) {
            wanted.object = info->dlpi_phdr;
            return 1;
          }
        }
        return 0;
      },
      &search);
  return search.object;
}

struct Call {
  std::uintptr_t slot;  // where its return address lies
  std::uintptr_t return_address;
  std::uintptr_t function;
  const std::uint8_t* table;
};

/// The calls in progress, innermost first, up to the one that `entry` makes. Empty if it makes
/// none.
std::vector<Call> calls_below(std::uintptr_t entry) {
  struct Walk {
    std::uintptr_t entry;
    std::vector<Call> calls;
  } walk{entry, {}};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        auto& state = *static_cast<Walk*>(data);
        state.calls.push_back(
            {_Unwind_GetCFA(context) - sizeof(void*), _Unwind_GetIP(context),
             _Unwind_GetRegionStart(context),
             static_cast<const std::uint8_t*>(_Unwind_GetLanguageSpecificData(context))});
        return state.calls.back().function == state.entry ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &walk);
  if (walk.calls.empty() || walk.calls.back().function != entry) return {};
  return std::move(walk.calls);
}

}  // namespace

FrameCache::Frame* FrameCache::find(const std::byte* top, const Place& place) {
  if (!frames_.contains(place)) learn(top);
  const auto found = frames_.find(place);
  return found == frames_.end() ? nullptr : &found->second;
}

void FrameCache::learn(const std::byte* top) {
  const auto entry = reinterpret_cast<std::uintptr_t>(entry_);
  const std::vector<Call> calls = calls_below(entry);
  const void* library = object_of(entry);
  const void* model = object_of(reinterpret_cast<std::uintptr_t>(model_));
  const auto depth = [&](const Call& call) {
    return static_cast<std::ptrdiff_t>(reinterpret_cast<std::uintptr_t>(top) - call.slot);
  };
  for (std::size_t i = 0; i + 1 < calls.size(); ++i) {
    const Call& call = calls[i];
    const Place place{depth(call), call.return_address};
    const auto [found, added] = frames_.try_emplace(place, Frame{place});
    Frame& frame = found->second;
    frame.caller_depth = i + 2 == calls.size() ? 0 : depth(calls[i + 1]);
    if (!added) continue;
    const void* object = object_of(call.return_address);
    if (object == library || object == model) {
      frame.verdict = look_up(call.table, call.function, call.return_address - 1);
    }
  }
}

}  // namespace worldfork
