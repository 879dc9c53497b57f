// Canonical worlds: every run of an inference starts from one snapshot of the caller's state.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "worldfork/trace/callable.hpp"
#include "worldfork/world/budget.hpp"

namespace worldfork {

/// What runs start from. Copying the caller's store into it is what freezes that store.
struct Canon {
  explicit Canon(Store frozen = {}, std::shared_ptr<Budget> grant = nullptr)
      : store(std::move(frozen)), budget(std::move(grant)) {}

  /// A model reaches its values by the caller's handles, through `Context::attach`.
  const Store store;
  /// Null if spending is free.
  const std::shared_ptr<Budget> budget;
  /// The runs that exist, with the copies kept for moves and replays to start from.
  std::atomic<std::size_t> live = 0;
};

/// `program`, whose runs start from `canon`.
std::shared_ptr<const Program> in_world(std::shared_ptr<const Program> program,
                                        std::shared_ptr<Canon> canon);

/// `model` on the worlds engine, with every run starting from `store` as it is now.
template <FunctionModel F>
std::shared_ptr<const Model> in_world(F model, const Store& store,
                                      std::shared_ptr<Budget> budget = nullptr) {
  return worlds_model(
      in_world(program(std::move(model)), std::make_shared<Canon>(store, std::move(budget))));
}

}  // namespace worldfork
