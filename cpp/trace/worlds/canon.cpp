// How the worlds engine starts runs from a canon, and charges them.
#include "worldfork/trace/canon.hpp"

#include "trace/worlds/engine.hpp"

namespace worldfork {
namespace {

class InWorld final : public Program {
 public:
  InWorld(std::shared_ptr<const Program> program, std::shared_ptr<Canon> canon)
      : program_(std::move(program)), canon_(std::move(canon)) {}

  Spawn open(Runtime& runtime, const Limits& limits) const override {
    return program_->open(runtime, limits);
  }
  bool same_result(const std::any& a, const std::any& b) const override {
    return program_->same_result(a, b);
  }
  std::string replay_advice() const override { return program_->replay_advice(); }
  std::shared_ptr<Canon> canon() const override { return canon_; }

 private:
  std::shared_ptr<const Program> program_;
  std::shared_ptr<Canon> canon_;
};

}  // namespace

std::shared_ptr<const Program> in_world(std::shared_ptr<const Program> program,
                                        std::shared_ptr<Canon> canon) {
  return std::make_shared<InWorld>(std::move(program), std::move(canon));
}

namespace worlds {

std::unique_ptr<Run> Run::make(Engine& owner) {
  return std::unique_ptr<Run>(::new (owner.pool().take(sizeof(Run))) Run(owner));
}

void Run::operator delete(Run* self, std::destroying_delete_t /*tag*/) {
  Pool& pool = self->engine.pool();
  self->~Run();
  pool.give_back(self, sizeof(Run));
}

Run::Run(Engine& owner) : engine(owner) {
  if (Canon* canon = engine.canon()) ++canon->live;
}

Run::~Run() {
  engine.abandon(*this);
  if (Canon* canon = engine.canon()) --canon->live;
}

std::unique_ptr<Run> Engine::create(Key key, const Run* sibling) {
  auto run = Run::make(*this);
  run->world.cursor = {.last = &places_.start(), .key = key};
  run->world.origin = key;
  if (canon_ != nullptr) run->world.store = canon_->store;
  if (sibling != nullptr) run->wallet = sibling->wallet.copy();
  return run;
}

std::vector<std::unique_ptr<Run>> Engine::create_all(std::size_t count, Key keys) {
  std::vector<std::unique_ptr<Run>> runs;
  runs.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    runs.push_back(create(keys.split(i), i == 0 ? nullptr : runs[0].get()));
    if (i == 0 && budget_ != nullptr) runs[0]->wallet = Wallet(*budget_);
  }
  return runs;
}

void Engine::fund(Run& run) const {
  if (!run.wallet) run.wallet = Wallet(*budget_);
  run.wallet.settle();
}

void Engine::spend(std::span<const Amount> amounts) {
  if (budget_ == nullptr || replaying() || auditing_ || checking_) return;
  world();
  try {
    fund(*run_);
    run_->wallet.spend(amounts);
  } catch (const Error&) {
    fault(std::current_exception());  // so that the model cannot swallow it
    throw;
  }
}

double Engine::balance(std::string_view currency) {
  if (budget_ == nullptr) return kInfinity;
  world();
  fund(*run_);
  return run_->wallet.balance(currency);
}

}  // namespace worlds
}  // namespace worldfork
