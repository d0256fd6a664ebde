// Arithmetic on the processor's widest vectors.
#define PAIRS_4(n) n, n + W, n + 1, n + 1 + W
#define PAIRS_8(n) PAIRS_4(n), PAIRS_4(n + 2)
#if defined(__AVX512F__)
constexpr int W = 16, REGISTERS = 32;
#define PAIRS(n) PAIRS_8(n), PAIRS_8(n + 4)
#elif defined(__AVX__)
constexpr int W = 8, REGISTERS = 16;
#define PAIRS PAIRS_8
#elif defined(__aarch64__)
constexpr int W = 4, REGISTERS = 32;
#define PAIRS PAIRS_4
#else
constexpr int W = 4, REGISTERS = 16;
#define PAIRS PAIRS_4
#endif
typedef float Real __attribute__((vector_size(4 * W), aligned(4), may_alias));
typedef int Whole __attribute__((vector_size(4 * W)));

#define INLINE static inline __attribute__((always_inline))
#define ZERO (Real{})
#define ALL(number) ((number) - ZERO)
#define ONE ALL(1.f)
#define FROM_BITS(bits) ((Real)(Whole{} + (int)(bits)))
#define ARRAY(name, count) name[count ? count : 1]
#define LAMBDA __attribute__((always_inline))
#define EACH(name, count) _Pragma("GCC unroll 32") for (int name = 0; name < count; name++)

// e^x = scale (1 + rest), where scale is a power of two, for x from -87 to 88.
INLINE void split_exp(Real x, Real& scale, Real& rest) {
  const Real shifted = x * 1.44269504f + 12582912.f, n = shifted - 12582912.f;
  const Real r = x - n * 0.693359375f + n * 2.12194440e-4f;
  rest = r + r * r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f))))));
  scale = (Real)((((Whole)shifted + 127) & 255) << 23);
}
INLINE Real expf(Real x) {
  Real scale, rest;
  split_exp(x, scale, rest);
  return x > 88.f ? ALL(__builtin_inff()) : x < -87.f ? ZERO : scale * rest + scale;
}
INLINE Real expm1f(Real x) {
  Real scale, rest;
  split_exp(x, scale, rest);
  return x > 88.f ? ALL(__builtin_inff()) : x < -87.f ? -ONE : scale * rest + (scale - 1.f);
}
INLINE Real tanhf(Real x) {
  Real scale, rest;
  split_exp(x + x, scale, rest);
  const Real less_one = scale * rest + (scale - 1.f);
  return x > 10.f ? ONE : x < -10.f ? -ONE : less_one / (less_one + 2.f);
}

INLINE Real& at(const float* address) { return *(Real*)address; }

// A vector of which only the first `count` numbers exist. The rest read as 0, and are not written.
INLINE Real load(const float* from, long long count) {
  if (count >= W) return at(from);
#if defined(__AVX512F__)
  return __builtin_ia32_loadups512_mask(from, ZERO, (1 << count) - 1);
#elif defined(__AVX2__)
  return __builtin_ia32_maskloadps256((const Real*)from, Whole{0, 1, 2, 3, 4, 5, 6, 7} < int(count));
#else
  Real value = ZERO;
  for (int n = 0; n < count; n++) value[n] = from[n];
  return value;
#endif
}
INLINE void store(float* to, Real value, long long count) {
  if (count >= W) return void(at(to) = value);
#if defined(__AVX512F__)
  __builtin_ia32_storeups512_mask(to, value, (1 << count) - 1);
#elif defined(__AVX2__)  // whose masked store is slow on AMD's processors
  typedef float Half __attribute__((vector_size(16), aligned(4), may_alias));
  Half rest{value[0], value[1], value[2], value[3]};
  if (count >= 4) *(Half*)to = rest, rest = Half{value[4], value[5], value[6], value[7]}, to += 4, count -= 4;
  EACH(n, 3) if (n < count) to[n] = rest[n];
#else
  for (int n = 0; n < count; n++) to[n] = value[n];
#endif
}

INLINE bool any(Whole truths) {
#if defined(__AVX512F__)
  return __builtin_ia32_cmpd512_mask(truths, Whole{}, 4, -1);
#else
  int found = 0;
  EACH(n, W) found |= truths[n];
  return found;
#endif
}

INLINE Real root(Real x) {
  EACH(n, W) x[n] = __builtin_sqrtf(x[n]);  // the compiler joins these
  return x;
}

INLINE Real relu(Real x) { return x <= 0.f ? ZERO : x; }

// Vectors in turn from the first halves of two, and from their second halves.
INLINE void interleave(Real a, Real b, Real& low, Real& high) {
#if defined(__clang__)
  low = __builtin_shufflevector(a, b, PAIRS(0)), high = __builtin_shufflevector(a, b, PAIRS(W / 2));
#else
  low = __builtin_shuffle(a, b, Whole{PAIRS(0)}), high = __builtin_shuffle(a, b, Whole{PAIRS(W / 2)});
#endif
}
INLINE void transpose(Real (&rows)[W]) {
  EACH(round, __builtin_ctz(W)) {
    Real next[W];
    EACH(n, W / 2) interleave(rows[n], rows[n + W / 2], next[2 * n], next[2 * n + 1]);
    EACH(n, W) rows[n] = next[n];
  }
}
