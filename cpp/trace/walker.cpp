// What an engine that lacks a capability answers.
#include "worldfork/trace/walker.hpp"

#include "worldfork/core/error.hpp"

namespace worldfork {

void Group::draw_conditional(Key /*key*/, std::span<double> /*values*/) {
  fail(Cause::Unsupported, "these latents have no conjugate update");
}

std::vector<std::unique_ptr<Group>> Walker::groups(std::span<const LatentId> /*ids*/) { return {}; }

std::unique_ptr<Conditional> Walker::conditional(std::span<const LatentId> /*ids*/) {
  return nullptr;
}

std::unique_ptr<Walker> Model::walker(const WalkerOptions& /*options*/) const {
  fail(Cause::Unsupported, "this model's runs cannot be moved");
}

void Population::revise(const Revision& /*revision*/) {
  fail(Cause::Unsupported, "this population was not launched with movable runs");
}

void Population::paths(Sink& /*sink*/) {
  fail(Cause::Unsupported, "this population was not launched with movable runs");
}

}  // namespace worldfork
