// Gives Python a way to call each kernel, and the compiler's own account of its parameters.
#pragma once
#include <utility>

#include "cuda.h"

namespace sim {

// Mirrored in kernels.py.
struct Parameter {
  int is_pointer, is_const;
  int size;                    // of the value, or of what the pointer points to; 0 for void
  int scalar_kind, scalar_size;  // NumPy's letter for it, or for a struct's first member; else 'V'
};

// Converts to T and to nothing else, so `S{Only<T>{}}` compiles when S starts with a T.
template <class T>
struct Only {
  template <class U, class = std::enable_if_t<std::is_same_v<U, T>>>
  operator U() const;
};
template <class S, class T, class = void>
constexpr bool starts_with = false;
template <class S, class T>
constexpr bool starts_with<S, T, std::void_t<decltype(S{Only<T>{}})>> = true;

template <class T>
constexpr int numpy_kind = std::is_same_v<T, bool>       ? 'b'
                           : std::is_floating_point_v<T> ? 'f'
                           : std::is_signed_v<T>         ? 'i'
                                                         : 'u';

template <class S, class... Candidates>
constexpr void find_scalar(Parameter& parameter) {
  ((starts_with<S, Candidates> &&
    (parameter.scalar_kind = numpy_kind<Candidates>, parameter.scalar_size = sizeof(Candidates))),
   ...);
}

template <class Argument>
constexpr Parameter describe() {
  using Target = std::remove_pointer_t<Argument>;
  using Value = std::remove_cv_t<Target>;
  Parameter parameter{std::is_pointer_v<Argument>, std::is_const_v<Target>, 0, 'V', 0};
  if constexpr (!std::is_void_v<Value>) {
    parameter.size = sizeof(Value);
    find_scalar<Value, bool, char, signed char, unsigned char, short, unsigned short, int, unsigned,
                long, unsigned long, long long, unsigned long long, float, double>(parameter);
  }
  return parameter;
}

template <class... Arguments>
SIM_UNCHECKED int describe_all(void (*)(Arguments...), Parameter* out) {
  static constexpr Parameter parameters[] = {describe<Arguments>()..., {}};
  __builtin_memcpy(out, parameters, sizeof parameters);
  return sizeof...(Arguments);
}

template <class... Arguments, size_t... Index>
SIM_UNCHECKED void call(void (*kernel)(Arguments...), void** values,
                        std::index_sequence<Index...>) {
  kernel(*static_cast<Arguments*>(values[Index])...);
}
template <class... Arguments>
SIM_UNCHECKED void call(void (*kernel)(Arguments...), void** values) {
  call(kernel, values, std::index_sequence_for<Arguments...>{});
}

constexpr int first_bound(int threads = 1024, int = 0) { return threads; }

}  // namespace sim

#define SIM_PUBLIC extern "C" __attribute__((visibility("default")))
#define SIM_EXPORT(kernel, ...)                                                       \
  SIM_PUBLIC int sim_parameters_##kernel(sim::Parameter* out) {                       \
    return sim::describe_all(kernel, out);                                            \
  }                                                                                   \
  SIM_PUBLIC int sim_max_threads_##kernel() { return sim::first_bound(__VA_ARGS__); } \
  SIM_PUBLIC void sim_entry_##kernel(void** values) { sim::call(kernel, values); }
