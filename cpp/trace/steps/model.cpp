// A step model as a `Model`, and its plain twin: the same functions as one program.
#include "trace/steps/runs.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/trace/channel.hpp"
#include "worldfork/trace/density.hpp"
#include "worldfork/trace/slot.hpp"
#include "worldfork/trace/walker.hpp"

namespace worldfork {
namespace {

/// Takes every site of one run to an interpreter.
class Relay final : public detail::StepEngine {
 public:
  Relay(const Channel& channel, std::int64_t index)
      : channel_(index < 0 ? channel : channel.stepped(index)) {
    end = 1;
    log_weights = &weight_;
    step = index;
    named = true;
  }

  double* admit(std::uint64_t, SiteKind, DType, const Name&) override { return nullptr; }
  const double* given(std::uint64_t, DType, std::string_view) override { return nullptr; }
  void take_given() override {}
  Expr visit(const Name& name, Source source, MakeSite make) override {
    Expr value = channel_.visit(name, source, [&](Address address, Location location) {
      Site site;
      make(address, location, site);
      return site;
    });
    if (lent_) lend_rng();  // this may now be a fork
    return value;
  }
  void lose_weight(const Name&, Source) override {}
  void skip_missing() override {}
  void lend_rng() override {
    rng = Rng(Key{channel_.runtime("rng").random_word()});
    lent_ = true;
  }

 private:
  Channel channel_;
  double weight_ = 0;
  bool lent_ = false;
};

/// One state, as a value.
struct Held {
  explicit Held(std::unique_ptr<detail::States> one) : state(std::move(one)) {}
  Held(const Held& other) : state(other.state->clone()) {}
  Held(Held&&) = default;
  Held& operator=(Held other) {
    state = std::move(other.state);
    return *this;
  }

  std::unique_ptr<detail::States> state;
};

class Twin final : public Program {
 public:
  Twin(std::shared_ptr<const detail::Stepper> stepper, StepModel::Conversion convert)
      : stepper_(std::move(stepper)), convert_(std::move(convert)) {
    if (stepper_->unwinds) return;
    fail(Cause::Unsupported, "this method stops runs inside a step, so the functions of the model ",
         "must be compiled with exceptions, and not be noexcept");
  }

  Spawn open(Runtime& runtime, const Limits& limits) const override {
    return native_coroutines({&call, this, &runtime}, limits);
  }
  bool same_result(const std::any& /*a*/, const std::any& /*b*/) const override { return true; }
  std::string replay_advice() const override {
    return stacks_can_be_copied() ? "a fork inside a step repeats that step"
                                  : "this build cannot copy stacks";
  }

  std::any run(Interpreter& interpreter) const {
    const Channel channel(interpreter, __builtin_frame_address(0));
    Held held = first_state(channel);
    for (std::size_t t = 0; t < stepper_->steps(); ++t) {
      step(channel, held, t);
      barrier(channel, t);
    }
    return result_of(held);
  }

 private:
  /// As `run`, but between steps the state is in a slot, so that forks there copy the stack.
  static void call(const void* program, void* argument, std::any& result) {
    const Twin& self = *static_cast<const Twin*>(program);
    Runtime& runtime = *static_cast<Runtime*>(argument);
    const Channel channel(runtime, __builtin_frame_address(0));
    const Slot<Held> slot = [&] {
      Held first = self.first_state(channel);
      return Slot<Held>(runtime, runtime.writable_store().add(std::move(first)));
    }();
    for (std::size_t t = 0; t < self.stepper_->steps(); ++t) {
      {
        Held held = slot.get();
        self.step(channel, held, t);
        slot.set(std::move(held));
      }
      barrier(channel, t);
    }
    result = slot.get([&](const Held& held) { return self.result_of(held); });
  }

  Held first_state(const Channel& channel) const {
    Held held(stepper_->states(1, std::pmr::get_default_resource()));
    Relay relay(channel, -1);
    held.state->start(relay);
    return held;
  }
  void step(const Channel& channel, Held& held, std::size_t t) const {
    Relay relay(channel, static_cast<std::int64_t>(t));
    held.state->step(relay, stepper_->input(t), nullptr);
  }
  static void barrier(const Channel& channel, std::size_t t) {
    channel.visit({"end of step", t}, Channel::Source::current(),
                  [](Address address, Location location) {
                    return factor_site(std::move(address), location, 0.0, true);
                  });
  }
  std::any result_of(const Held& held) const {
    return convert_ ? convert_(held.state->result(0)) : held.state->result(0);
  }

  std::shared_ptr<const detail::Stepper> stepper_;
  StepModel::Conversion convert_;
};

}  // namespace

StepModel::StepModel(std::shared_ptr<const detail::Stepper> stepper, Conversion convert)
    : stepper_(std::move(stepper)), convert_(std::move(convert)) {}

std::unique_ptr<Population> StepModel::populate(const Launch& launch) const {
  if (!launch.movable.is_none() || launch.share_prefix) return worlds()->populate(launch);
  return std::make_unique<steps::Runs>(steps::Source{stepper_, convert_}, launch);
}

std::unique_ptr<Density> StepModel::density() const {
  fail(Cause::Unsupported, "this method needs gradients, and a step model has none: write it as a ",
       "function of auto&, and compile it");
}

std::unique_ptr<Walker> StepModel::walker(const WalkerOptions& options) const {
  return worlds()->walker(options);
}

std::shared_ptr<const Model> StepModel::worlds() const {
  return worlds_model(std::make_shared<const Twin>(stepper_, convert_));
}

std::any StepModel::run(Interpreter& interpreter) const {
  return Twin(stepper_, convert_).run(interpreter);
}

std::string StepModel::explain() const {
  return text("Engine: steps. Each particle is a state of ", stepper_->state_bytes,
              " bytes that is stepped in place ", stepper_->steps(),
              " times, on as many threads as pay. There are no gradients.",
              "\nForks: by copying the state, so nothing runs twice.",
              "\nFaster: name in keep only the sites that you need.");
}

}  // namespace worldfork
