#include "worldfork/trace/session.hpp"

#include <algorithm>
#include <list>
#include <utility>

#include "trace/worlds/engine.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

/// A run of a session.
struct Strand {
  std::unique_ptr<worlds::Run> run;
  std::shared_ptr<const Handlers> handlers;
  double log_weight = 0;
  std::uint64_t forks = 0;
  std::optional<Rule> answer;  // to the site at which it waits
};
using StrandRef = std::list<Strand>::iterator;

}  // namespace

struct Savepoint::State {
  std::weak_ptr<Session::State> session;
  StrandRef strand;
  bool consumed = false;
};

struct Session::State : std::enable_shared_from_this<State> {
  State(std::shared_ptr<const Program> program, const SessionOptions& options)
      : monitor(options.on_progress),
        engine(std::move(program), Selector::none(), options.limits, &monitor),
        key(Key::from_seed(options.seed)) {}

  void check_usable() const {
    if (closed) fail(Cause::State, "the session is closed");
    if (engine.busy()) fail(Cause::State, "a session was used from inside one of its runs");
  }

  StrandRef add(Strand strand) {
    if (strands.size() >= engine.limits().memory / sizeof(worlds::Run)) {
      fail(Cause::Limit, "the session's ", strands.size(), " worlds need more than ",
           engine.limits().memory, " bytes: fork less, or raise the limit `memory`");
    }
    ++runs_made;
    return strands.insert(strands.end(), std::move(strand));
  }

  Savepoint publish(StrandRef strand) {
    return Savepoint(
        std::make_shared<Savepoint::State>(Savepoint::State{weak_from_this(), strand}));
  }

  /// Cleanup code may close the session, so the run leaves the list before it is abandoned.
  void end(StrandRef strand) {
    std::unique_ptr<worlds::Run> run = std::move(strand->run);
    strands.erase(strand);
    run = nullptr;
    if (closed) close();
  }

  /// Takes a run to its next savepoint or its end.
  void step(StrandRef strand, std::vector<Completion>& outcomes) {
    const std::shared_ptr<const Handlers> handlers = strand->handlers;
    const Handlers::Row* row = nullptr;
    const auto has_handler = [&](const Site& site) {
      const auto found = std::ranges::find_if(
          handlers->rows, [&](const auto& each) { return each.where(site.address, site.kind); });
      row = found == handlers->rows.end() ? nullptr : &*found;
      return row != nullptr;
    };
    engine.configure(
        {.policy = &handlers->policy, .to_end = true, .traced = true, .stops_at = has_handler});
    const std::optional<Rule> answer = std::exchange(strand->answer, std::nullopt);
    strand->log_weight += engine.proceed(*strand->run, 0, answer ? &*answer : nullptr);
    check_usable();

    worlds::World& world = strand->run->world;
    if (world.status == worlds::Status::AtSite) {
      row->handler(publish(strand));
      return;
    }
    if (world.status == worlds::Status::Finished) {
      if (runs_made > 1 && engine.can_afford_audit()) engine.audit(*strand->run);
      outcomes.push_back({std::move(world.result), world.trace, strand->log_weight});
    }
    end(strand);
  }

  /// From inside a run it only takes note: the worlds go once that run has stopped.
  void close() noexcept {
    closed = true;
    if (engine.busy()) return;
    ready.clear();
    std::list<Strand> ending = std::move(strands);
    strands.clear();
  }

  Monitor monitor;
  worlds::Engine engine;
  Key key;
  std::uint64_t starts = 0;
  std::size_t runs_made = 0;  // a lone run shares nothing, and needs no audit
  std::list<Strand> strands;
  std::vector<StrandRef> ready;  // a stack; those from `sorted` on are in the order they came
  std::size_t sorted = 0;
  bool running = false;
  bool closed = false;
};

Session::Session(std::shared_ptr<const Program> program, const SessionOptions& options)
    : state_(std::make_shared<State>(std::move(program), options)) {}

Session::~Session() { close(); }

void Session::start(Handlers handlers) {
  State& session = *state_;
  session.check_usable();
  session.ready.push_back(
      session.add({.run = session.engine.create(session.key.split(session.starts++)),
                   .handlers = std::make_shared<const Handlers>(std::move(handlers))}));
}

std::vector<Completion> Session::run() {
  const std::shared_ptr<State> session = state_;
  session->check_usable();
  if (session->running) fail(Cause::State, "a handler called `run` on its own session");
  std::vector<Completion> outcomes;
  session->running = true;
  try {
    std::vector<StrandRef>& ready = session->ready;
    while (!ready.empty()) {
      std::reverse(ready.begin() + static_cast<std::ptrdiff_t>(session->sorted), ready.end());
      const StrandRef strand = ready.back();
      ready.pop_back();
      session->sorted = ready.size();
      session->step(strand, outcomes);
    }
  } catch (...) {
    session->close();
    throw;
  }
  session->running = false;
  return outcomes;
}

void Session::close() noexcept { state_->close(); }

std::size_t Session::live() const { return state_->strands.size(); }

std::vector<std::string> Session::warnings() const { return state_->engine.stats().warnings; }

std::vector<Completion> handle(std::shared_ptr<const Program> program, Handlers handlers,
                               const SessionOptions& options) {
  Session session(std::move(program), options);
  session.start(std::move(handlers));
  return session.run();
}

bool Savepoint::pending() const {
  const auto session = state_->session.lock();
  return session != nullptr && !session->closed && !state_->consumed;
}

Savepoint::State& Savepoint::live() const {
  if (state_->consumed) {
    fail(Cause::State, "the savepoint was already resumed, copied or abandoned: fork it first");
  }
  if (!pending()) fail(Cause::State, "the savepoint's session is closed");
  state_->session.lock()->check_usable();
  return *state_;
}

const Site& Savepoint::site() const { return *live().strand->run->world.site; }
const Trace& Savepoint::trace() const { return live().strand->run->world.trace; }
const Store& Savepoint::store() const { return live().strand->run->world.store; }
double Savepoint::log_weight() const { return live().strand->log_weight; }

void Savepoint::set_log_weight(double log_weight) {
  check_weight(site(), log_weight);
  live().strand->log_weight = log_weight;
}

void Savepoint::resume() {
  if (log_weight() == -kInfinity) {
    abandon();
    return;
  }
  state_->session.lock()->ready.push_back(state_->strand);
  state_->consumed = true;
}

void Savepoint::resume(const Array& value) {
  if (site().kind != SiteKind::Sample) {
    fail(Cause::Option, describe(site()), ": only a sample can be resumed with a value");
  }
  state_->strand->answer = Rule{.action = Action::Constrain, .value = value};
  resume();
}

Savepoint Savepoint::fork(std::optional<Handlers> handlers, std::optional<std::uint64_t> seed) {
  Strand& parent = *live().strand;
  const auto session = state_->session.lock();
  const Cursor& cursor = parent.run->world.cursor;
  const Key key =
      seed ? Key::from_seed(seed) : cursor.key.split(cursor.tally.events).split(parent.forks++);
  std::unique_ptr<worlds::Run> run = session->engine.fork(*parent.run, key);
  session->check_usable();
  return session->publish(
      session->add({.run = std::move(run),
                    .handlers = handlers ? std::make_shared<const Handlers>(std::move(*handlers))
                                         : parent.handlers,
                    .log_weight = parent.log_weight}));
}

std::vector<Savepoint> Savepoint::copy(std::size_t count) {
  live();
  std::vector<Savepoint> copies;
  if (count == 0) {
    abandon();
    return copies;
  }
  copies.push_back(state_->session.lock()->publish(state_->strand));
  while (copies.size() < count) copies.push_back(fork());
  state_->consumed = true;
  return copies;
}

void Savepoint::abandon() {
  live().consumed = true;
  state_->session.lock()->end(state_->strand);
}

}  // namespace worldfork
