#include "bindings/fibers/thread_state.hpp"

#include <new>
#include <utility>

#if PY_VERSION_HEX >= 0x030F0000 || defined(Py_GIL_DISABLED)
#error "worldfork supports CPython 3.11 to 3.14, with the global interpreter lock"
#elif PY_VERSION_HEX >= 0x030E0000 && PY_VERSION_HEX < 0x030E0100
#error "worldfork needs 3.14.1 or later: Python 3.14.0 cannot run on another stack"
#endif

namespace worldfork::bindings {
namespace {

thread_local const ThreadState* innermost = nullptr;

#if PY_VERSION_HEX < 0x030C0000
constexpr auto kCallLimit = &PyThreadState::recursion_limit;
constexpr auto kCallsLeft = &PyThreadState::recursion_remaining;
#else
constexpr auto kCallLimit = &PyThreadState::py_recursion_limit;
constexpr auto kCallsLeft = &PyThreadState::py_recursion_remaining;
#endif

// Kept as a depth, because the limit may change while a stack waits.
int depth_of(const PyThreadState& thread) { return thread.*kCallLimit - thread.*kCallsLeft; }

}  // namespace

ThreadState::ThreadState(std::span<std::byte> frames, std::span<std::byte> stack)
    : thread_(PyThreadState_Get()),
      thread_id_(thread_->id),
      stack_(stack),
      root_chunk_(new (frames.data()) _PyStackChunk{.previous = nullptr, .size = frames.size()}),
      chunk_(root_chunk_),
      // CPython frees a chunk when it pops a frame at the first word, so a root skips that word.
      chunk_top_(root_chunk_->data + 1),
      chunk_limit_(reinterpret_cast<PyObject**>(frames.data() + frames.size())),
      context_(PyContext_CopyCurrent()),
      depth_(depth_of(*thread_)) {
  if (context_ == nullptr) throw std::bad_alloc();
}

ThreadState::~ThreadState() {
  Py_XDECREF(root_exception_.exc_value);
  Py_XDECREF(context_);
}

void ThreadState::enter() {
  outer_ = std::exchange(innermost, this);
  exchange();
  declare_stack();
}

void ThreadState::leave() {
  exchange();
  innermost = outer_;
#if PY_VERSION_HEX >= 0x030E0000
  PyUnstable_ThreadState_ResetStackProtection(thread_);
#endif
  if (outer_ != nullptr) outer_->declare_stack();
}

bool ThreadState::on_own_thread() const { return PyThreadState_Get()->id == thread_id_; }

bool ThreadState::is_innermost() const {
  const _PyStackChunk* chunk = thread_->datastack_chunk;
  while (chunk != nullptr && chunk != root_chunk_) chunk = chunk->previous;
  return chunk != nullptr;
}

void ThreadState::exchange() {
  using std::swap;
  PyThreadState& thread = *thread_;
  swap(thread.datastack_chunk, chunk_);
  swap(thread.datastack_top, chunk_top_);
  swap(thread.datastack_limit, chunk_limit_);
  swap(thread.exc_info, exception_);
  swap(thread.context, context_);
  ++thread.context_ver;  // context variables cache their value by this
  thread.*kCallsLeft = thread.*kCallLimit - std::exchange(depth_, depth_of(thread));
  swap(thread.tracing, tracing_);

#if PY_VERSION_HEX < 0x030C0000
  swap(thread.trash_delete_later, trash_);
  swap(thread.trash_delete_nesting, trash_depth_);
  swap(thread.cframe, frame_);
  const bool traced = thread.c_tracefunc != nullptr || thread.c_profilefunc != nullptr;
  thread.cframe->use_tracing = traced && thread.tracing == 0 ? 255 : 0;
#elif PY_VERSION_HEX < 0x030D0000
  swap(thread.trash.delete_later, trash_);
  swap(thread.trash.delete_nesting, trash_depth_);
  swap(thread.cframe, frame_);
#else
  swap(thread.delete_later, trash_);
  swap(thread.current_frame, frame_);
#endif
#if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000
  swap(thread.c_recursion_remaining, c_calls_left_);
#endif
}

// From 3.14 Python finds deep recursion by the stack pointer.
void ThreadState::declare_stack() const {
#if PY_VERSION_HEX >= 0x030E0000
  PyUnstable_ThreadState_SetStackProtection(thread_, stack_.data(), stack_.size());
#endif
}

}  // namespace worldfork::bindings
