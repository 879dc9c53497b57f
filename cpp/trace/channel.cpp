#include "worldfork/trace/channel.hpp"

#include "trace/stack_room.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

constexpr std::size_t kShallowBytes = std::size_t{64} << 10U;

constexpr const char* kElsewhere =
    "was reached from another thread or from a nested inference: use a context only in the run "
    "that received it";

}  // namespace

Channel::Channel(Interpreter& interpreter, const void* frame)
    : interpreter_(&interpreter),
      engine_(dynamic_cast<Shortcut*>(&interpreter)),
      stack_top_(reinterpret_cast<std::uintptr_t>(frame)) {}

Runtime& Channel::runtime(const char* feature) const {
  if (engine_ != nullptr) {
    if (depth() < kStackBytes) return *engine_;
    fail(Cause::Model, "`", feature, "` ", kElsewhere);
  }
  auto* runtime = dynamic_cast<Runtime*>(interpreter_);
  if (runtime == nullptr) fail(Cause::Recording, "the model uses `", feature, "`");
  return *runtime;
}

bool Channel::admit(const Name& name, SiteKind kind, Source source) const {
  if (depth() >= kDeepestSite) return false;
  const Location location = locate(source);
  if (!name.parts().empty()) {
    const std::uint64_t digest = naming_.fingerprint(name);
    if (engine_->knows(digest)) return engine_->admit(digest, kind, {}, location);
  }
  const Address address = naming_.address(name, location, *engine_);
  return engine_->admit(fingerprint(0, address.parts()), kind, address, location);
}

Expr Channel::visit(const Name& name, Source source, MakeSite make, const void* maker) const {
  if (engine_ == nullptr) return visit_plainly(name, source, make, maker);
  offer(name, source, make, maker);
  engine_->settle();
  return engine_->answer();
}

Expr Channel::visit_plainly(const Name& name, Source source, MakeSite make,
                            const void* maker) const {
  const Location location = locate(source);
  if (depth() > kShallowBytes) check_stack_room(Address(name), location);
  return interpreter_->visit(make(maker, naming_.address(name, location, *interpreter_), location));
}

void Channel::offer(const Name& name, Source source, MakeSite make, const void* maker) const {
  const Location location = locate(source);
  if (depth() >= kStackBytes)
    fail(Cause::Model, describe(Address(name), location), " ", kElsewhere);
  try {
    if (depth() >= kDeepestSite) {
      fail(Cause::Limit, describe(Address(name), location), ": the model has filled its stack of ",
           kStackBytes >> 20, " MB; bound the recursion, or write it as a loop");
    }
    engine_->offer(make(maker, naming_.address(name, location, *engine_), location));
  } catch (...) {
    engine_->fault(std::current_exception());
  }
}

}  // namespace worldfork
