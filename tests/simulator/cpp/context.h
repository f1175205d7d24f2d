// Switching between stacks, and the float mode: all that depends on the processor.
#pragma once
#include <cstddef>

#if defined(__x86_64__) && !defined(SIM_PORTABLE_SWITCH)

// A context is a stack pointer, with the callee-saved registers pushed below the return address.
struct Context {
  void** stack_pointer;
};

extern "C" __attribute__((visibility("hidden"))) void switch_context(Context& from, Context& to);
asm(R"(
  .pushsection .text
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

inline void prepare_context(Context& context, char* stack, size_t size, void (*start)()) {
  // Two slots down, so that `start` finds the stack aligned as it is after a call.
  void** return_address = reinterpret_cast<void**>(stack + size) - 2;
  *return_address = reinterpret_cast<void*>(start);
  context.stack_pointer = return_address - 6;
}

#else

#include <setjmp.h>
#include <ucontext.h>

// ucontext only enters a new stack. Later switches use _longjmp, because swapcontext makes a
// system call every time.
struct Context {
  jmp_buf registers;
  ucontext_t entry;
  bool started;
};

__attribute__((noinline)) static void switch_context(Context& from, Context& to) {
  from.started = true;
  if (_setjmp(from.registers)) return;
  if (to.started) _longjmp(to.registers, 1);
  setcontext(&to.entry);
}

inline void prepare_context(Context& context, char* stack, size_t size, void (*start)()) {
  getcontext(&context.entry);
  context.entry.uc_stack.ss_sp = stack;
  context.entry.uc_stack.ss_size = size;
  context.entry.uc_link = nullptr;
  makecontext(&context.entry, start, 0);
  context.started = false;
}

#endif

// While one of these lives, denormal floats count as 0, as under CuPy's -ftz=true.
class FlushDenormals {
#if defined(__x86_64__)
  static constexpr unsigned long FLUSH = 0x8040;  // MXCSR: flush to zero, denormals are zero
  static unsigned long mode() { return __builtin_ia32_stmxcsr(); }
  static void set_mode(unsigned long value) { __builtin_ia32_ldmxcsr(value); }
#elif defined(__aarch64__)
  static constexpr unsigned long FLUSH = 1ul << 24;  // FPCR.FZ
  static unsigned long mode() {
    unsigned long value;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void set_mode(unsigned long value) { asm volatile("msr fpcr, %0" : : "r"(value)); }
#else
#error "The simulator runs on x86-64 and aarch64."
#endif
  const unsigned long saved = mode();

 public:
  FlushDenormals() { set_mode(saved | FLUSH); }
  ~FlushDenormals() { set_mode(saved); }
};
