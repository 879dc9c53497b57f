#pragma once

#include <cstdint>
#include <source_location>

#include "worldfork/savepoint/native.hpp"
#include "worldfork/trace/naming.hpp"
#include "worldfork/trace/shortcut.hpp"

namespace worldfork {

/// A C++ model's line to its interpreter: what `Context` does whatever the distribution. No frame
/// in here owns anything while a run is suspended.
class Channel {
 public:
  using Source = std::source_location;

  /// `frame` lies above every frame of the model.
  Channel(Interpreter& interpreter, const void* frame);

  Channel scoped(const Name& name) const { return with(naming_.scoped(name)); }
  Channel stepped(std::int64_t step) const { return with(naming_.stepped(step)); }

  /// The engine, if a scalar site may take its shortcut; the site has then been passed.
  [[gnu::always_inline]] Shortcut* shortcut(const Name& name, SiteKind kind, Source source) const {
    if (engine_ == nullptr) return nullptr;
    const bool expected = depth() < kDeepestSite && !name.parts().empty() &&
                          engine_->expect(naming_.fingerprint(name), kind);
    return expected || admit(name, kind, source) ? engine_ : nullptr;
  }

  /// The engine, if the caller may take shortcuts at all.
  [[gnu::always_inline]] const Shortcut* engine() const {
    return depth() < kDeepestSite ? engine_ : nullptr;
  }
  /// Whether the run may be forked.
  bool can_fork() const { return engine_ != nullptr; }
  /// Whether a site that changes nothing must still be reached.
  bool wants_every_site() const { return engine_ == nullptr || engine_->keeps_traces(); }

  /// Visits the site `make(address, location)`, and returns its value.
  template <class Make>
  Expr visit(const Name& name, Source source, const Make& make) const {
    const auto call = [](const void* maker, Address address, Location location) -> Site {
      return (*static_cast<const Make*>(maker))(std::move(address), location);
    };
    return visit(name, source, call, &make);
  }

  /// As `Runtime::next_key`; a plain loop with any other interpreter.
  std::size_t next_key(std::size_t next, std::size_t keys) const {
    return engine_ != nullptr ? runtime("independent").next_key(next, keys) : next;
  }

  /// For `feature`, which needs a world: an error if the interpreter has none.
  Runtime& runtime(const char* feature) const;

  static Location locate(Source source) {
    return {source.file_name(), static_cast<int>(source.line())};
  }

 private:
  /// Leaves room to report a recursion that would overflow the stack.
  static constexpr std::size_t kDeepestSite = kStackBytes - (std::size_t{256} << 10);
  using MakeSite = Site (*)(const void* maker, Address address, Location location);

  Channel with(const Naming& naming) const {
    Channel inner = *this;
    inner.naming_ = naming;
    return inner;
  }
  /// How far the caller is below the model's entry: past `kStackBytes` on another thread, and
  /// inside a nested inference.
  [[gnu::always_inline]] std::uintptr_t depth() const {
    return stack_top_ - reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  }
  bool admit(const Name& name, SiteKind kind, Source source) const;
  Expr visit(const Name& name, Source source, MakeSite make, const void* maker) const;
  Expr visit_plainly(const Name& name, Source source, MakeSite make, const void* maker) const;
  void offer(const Name& name, Source source, MakeSite make, const void* maker) const;

  Interpreter* interpreter_;
  Shortcut* engine_;  // null unless the interpreter is the worlds engine
  std::uintptr_t stack_top_;
  Naming naming_;
};

}  // namespace worldfork
