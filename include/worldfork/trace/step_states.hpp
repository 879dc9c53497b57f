// The part of the steps engine that is compiled with a step model: its states, in one array.
#pragma once

#include <algorithm>
#include <any>
#include <concepts>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <memory_resource>
#include <span>
#include <utility>
#include <vector>

#include "worldfork/trace/population.hpp"
#include "worldfork/trace/step_context.hpp"

namespace worldfork {

/// `init(c)` gives a particle's first state.
template <class F, class State>
concept InitFunction = std::is_invocable_r_v<State, const F&, StepContext&>;

/// `step(c, state, input)` changes the state in place. It returns nothing, or a log weight.
template <class F, class State, class Input>
concept StepFunction = std::invocable<const F&, StepContext&, State&, const Input&>;

namespace detail {

/// States of a type that the library does not know. Each has a cell.
class States {
 public:
  struct Copy {
    Lane from, to;
  };

  virtual ~States() = default;
  virtual std::size_t size() const = 0;
  virtual const void* data() const = 0;

  /// Makes the states of the engine's runs, each in the cell of its lane.
  virtual void start(StepEngine& engine) = 0;
  /// Gives runs that ended in `init` a copy of another's state, if there is one.
  virtual void fill(std::size_t size) = 0;
  /// Steps the engine's runs. `cells` is by lane; null if each lane has the cell of its number.
  virtual void step(StepEngine& engine, const void* input, const Lane* cells) = 0;

  virtual void assign(std::span<const Copy> copies) = 0;
  /// Replaces the states by copies of these.
  virtual void gather(std::span<const Lane> cells, Executor* executor) = 0;
  virtual std::unique_ptr<States> clone() const = 0;
  /// False is always allowed.
  virtual bool equal(Lane a, Lane b) const = 0;
  virtual std::any result(Lane cell) const = 0;
};

/// A step model's functions and inputs.
class Stepper {
 public:
  virtual ~Stepper() = default;
  /// Empty, with room for `capacity`. They refer to this object.
  virtual std::unique_ptr<States> states(std::size_t capacity,
                                         std::pmr::memory_resource* memory) const = 0;
  virtual std::size_t steps() const = 0;
  virtual const void* input(std::size_t step) const = 0;

  std::size_t state_bytes = 0;
  bool tiny = false;     ///< Whether copying every state costs less than finding the duplicates.
  bool unwinds = false;  ///< Whether the functions were compiled with exceptions.
};

template <class State, class Input, class Init, class Step, class Result>
class StepperOf final : public Stepper {
  static_assert(std::copyable<State>, "resampling copies states");
  static_assert(!std::same_as<State, bool>, "hold a bool in a struct, or use an int");
  static constexpr bool kTiny = std::is_trivially_copyable_v<State> && sizeof(State) <= 64;

 public:
  StepperOf(Init init, Step step, std::deque<Input> inputs, Result result)
      : init_(std::move(init)),
        step_(std::move(step)),
        result_(std::move(result)),
        inputs_(std::move(inputs)) {
    state_bytes = sizeof(State);
    tiny = kTiny;
#ifdef __cpp_exceptions
    unwinds = !std::is_nothrow_invocable_v<const Init&, StepContext&> &&
              !std::is_nothrow_invocable_v<const Step&, StepContext&, State&, const Input&>;
#endif
  }

  std::unique_ptr<States> states(std::size_t capacity,
                                 std::pmr::memory_resource* memory) const override {
    return std::make_unique<Cells>(*this, capacity, memory);
  }
  std::size_t steps() const override { return inputs_.size(); }
  const void* input(std::size_t step) const override { return std::addressof(inputs_[step]); }

 private:
  class Cells final : public States {
   public:
    Cells(const StepperOf& model, std::size_t capacity, std::pmr::memory_resource* memory)
        : model_(model), states_(memory), spare_(memory) {
      states_.reserve(capacity);
      if constexpr (kTiny) spare_.reserve(capacity);
    }

    std::size_t size() const override { return states_.size(); }
    const void* data() const override { return states_.data(); }

    void start(StepEngine& engine) override {
      StepContext context(engine);
      engine.for_each_run([&](std::size_t lane) {
        states_.push_back(std::invoke(model_.init_, context));
        fill(lane + 1);
      });
    }
    void fill(std::size_t size) override {
      while (!states_.empty() && states_.size() < size) states_.push_back(states_.back());
    }

    void step(StepEngine& engine, const void* input, const Lane* cells) override {
      StepContext context(engine);
      const Input& given = *static_cast<const Input*>(input);
      engine.for_each_run([&, states = states_.data()](std::size_t lane) {
        State& state = states[kTiny || cells == nullptr ? lane : cells[lane]];
        if constexpr (std::is_void_v<decltype(model_.step_(context, state, given))>) {
          model_.step_(context, state, given);
        } else {
          const auto log_weight = model_.step_(context, state, given);
          static_assert(std::floating_point<decltype(log_weight)>,
                        "a step returns nothing, or a log weight");
          context.factor("weight", log_weight);
        }
      });
    }

    void assign(std::span<const Copy> copies) override {
      for (const auto [from, to] : copies) states_[to] = states_[from];
    }
    void gather(std::span<const Lane> cells, Executor* executor) override {
      if constexpr (kTiny) {
        spare_.resize(cells.size(), states_.front());
        constexpr std::size_t kPart = 2048;
        for_each_part(executor, workers_for(executor, cells.size()),
                      (cells.size() + kPart - 1) / kPart,
                      [&](std::size_t part, std::size_t /*worker*/) {
                        const std::size_t end = std::min((part + 1) * kPart, cells.size());
                        for (std::size_t k = part * kPart; k < end; ++k)
                          spare_[k] = states_[cells[k]];
                      });
        states_.swap(spare_);
      } else {
        spare_.reserve(cells.size());
        for (const Lane cell : cells) spare_.push_back(states_[cell]);
        states_.swap(spare_);
        spare_.clear();
        spare_.shrink_to_fit();
      }
    }
    std::unique_ptr<States> clone() const override {
      auto twin = std::make_unique<Cells>(model_, 0, states_.get_allocator().resource());
      twin->states_ = states_;
      return twin;
    }

    bool equal(Lane a, Lane b) const override {
      if constexpr (std::equality_comparable<State>) {
        return states_[a] == states_[b];
      } else if constexpr (std::is_trivially_copyable_v<State>) {
        // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): padding can only make it false
        return std::memcmp(&states_[a], &states_[b], sizeof(State)) == 0;
      } else {
        return false;
      }
    }
    std::any result(Lane cell) const override { return std::invoke(model_.result_, states_[cell]); }

   private:
    const StepperOf& model_;
    std::pmr::vector<State> states_, spare_;
  };

  Init init_;
  Step step_;
  Result result_;
  std::deque<Input> inputs_;
};

}  // namespace detail
}  // namespace worldfork
