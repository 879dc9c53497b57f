// What the worlds engine needs of a model, in any language, and what it offers the model.
#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "worldfork/core/limits.hpp"
#include "worldfork/savepoint/coroutine.hpp"
#include "worldfork/trace/site.hpp"
#include "worldfork/world/store.hpp"

namespace worldfork {

struct Amount;
struct Canon;

/// An interpreter with a world. One object serves all the runs of an inference: each call concerns
/// the run that makes it, and `visit` may suspend that run.
class Runtime : public Interpreter {
 public:
  /// The result of `action`. A replay gives the recorded result, or throws the recorded exception,
  /// and does not call it.
  virtual std::any effect(const std::function<std::any()>& action, const Location& location) = 0;
  /// The next word of the run's own stream. Forks go on with different words, and a replay repeats
  /// them, so a generator must keep no state of its own.
  virtual std::uint64_t random_word() = 0;
  /// The run's slots. Neither reference may be kept across a site.
  virtual const Store& store() = 0;
  virtual Store& writable_store() = 0;
  /// Charges the run's wallet, if there is a budget. A replay is not charged.
  virtual void spend(std::span<const Amount> /*amounts*/) {}
  /// What that wallet holds. A replay may find another amount, so ask inside an effect.
  virtual double balance(std::string_view /*currency*/) {
    return std::numeric_limits<double>::infinity();
  }
  /// In an independent region of `keys` children: the one to run where a plain loop would run
  /// `next`. The region ends when the answer is `keys`. It may suspend the run.
  virtual std::size_t next_key(std::size_t next, std::size_t /*keys*/) { return next; }
};

/// A model with its arguments.
class Program {
 public:
  virtual ~Program() = default;
  /// Prepares one inference, whose coroutines talk to `runtime`.
  virtual Spawn open(Runtime& runtime, const Limits& limits) const = 0;
  /// Whether two results are alike, as far as can be told. A run and its replay must be.
  virtual bool same_result(const std::any& a, const std::any& b) const = 0;
  /// Why forks replay, and the cure: the end of the warning that says they do.
  virtual std::string replay_advice() const = 0;
  /// What the runs of the inference being opened start from. Null gives them empty worlds.
  virtual std::shared_ptr<Canon> canon() const { return nullptr; }
};

class Model;

/// The worlds engine.
std::shared_ptr<const Model> worlds_model(std::shared_ptr<const Program> program);

}  // namespace worldfork
