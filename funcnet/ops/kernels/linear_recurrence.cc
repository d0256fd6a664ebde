// Recurrences that are linear in their state, in one pass, and their gradients in another.
// x is [B, T, X], a state [B, H] and the mask [B, T] or empty. The settings are the rule and the direction.

// One step of one row, from the state `old`. `own` is the array that a rule has beside x.
struct Step {
  Index H;
  const float *x, *own, *old;
  float *d_x, *d_own;
};

// A rule's `advance` writes the new state. Its `retreat` turns d_h + d_y into the old state's gradient.

struct Given {  // h' = own h + x, where `own` is like x
  static constexpr bool SHARED = false;
  INLINE void advance(const Step& s, float* h) {
    for (Index c = 0, n = s.H; n > 0; c += W, n -= W) store(h + c, load(s.own + c, n) * load(s.old + c, n) + load(s.x + c, n), n);
  }
  INLINE void retreat(const Step& s, const float* d_y, float* d_h) {
    for (Index c = 0, n = s.H; n > 0; c += W, n -= W) {
      const Real d = load(d_h + c, n) + load(d_y + c, n);
      store(s.d_x + c, d, n), store(s.d_own + c, d * load(s.old + c, n), n), store(d_h + c, d * load(s.own + c, n), n);
    }
  }
};

struct Gated {  // h' = (1 - z) h + z candidate, where x holds z's logit and the candidate
  static constexpr bool SHARED = true;
  INLINE Real sigmoid(Real x) { return 1.f / (1.f + expf(-x)); }
  INLINE void advance(const Step& s, float* h) {
    for (Index c = 0, n = s.H; n > 0; c += W, n -= W) {
      const Real z = sigmoid(load(s.x + c, n));
      store(h + c, (1.f - z) * load(s.old + c, n) + z * load(s.x + s.H + c, n), n);
    }
  }
  INLINE void retreat(const Step& s, const float* d_y, float* d_h) {
    for (Index c = 0, n = s.H; n > 0; c += W, n -= W) {
      const Real z = sigmoid(load(s.x + c, n)), d = load(d_h + c, n) + load(d_y + c, n), kept = d * (1.f - z);
      store(s.d_x + c, kept * z * (load(s.x + s.H + c, n) - load(s.old + c, n)), n);
      store(s.d_x + s.H + c, d * z, n), store(d_h + c, kept, n);
    }
  }
};

struct Rotating {  // h' = own h + x in complex numbers, whose real parts come first. `own` is [H].
  static constexpr bool SHARED = true;
  struct Pair {
    Real re, im;
    Pair operator+(Pair other) const { return {re + other.re, im + other.im}; }
    Pair operator*(Pair other) const { return {re * other.re - im * other.im, re * other.im + im * other.re}; }
    Pair conjugate() const { return {re, -im}; }
  };
  INLINE Pair read(const float* from, Index half, Index n) { return {load(from, n), load(from + half, n)}; }
  INLINE void write(float* to, Pair value, Index half, Index n) { store(to, value.re, n), store(to + half, value.im, n); }
  INLINE void advance(const Step& s, float* h) {
    for (Index c = 0, N = s.H / 2, n = N; n > 0; c += W, n -= W)
      write(h + c, read(s.own + c, N, n) * read(s.old + c, N, n) + read(s.x + c, N, n), N, n);
  }
  INLINE void retreat(const Step& s, const float* d_y, float* d_h) {
    for (Index c = 0, N = s.H / 2, n = N; n > 0; c += W, n -= W) {
      const Pair d = read(d_h + c, N, n) + read(d_y + c, N, n);
      write(s.d_x + c, d, N, n), write(d_h + c, d * read(s.own + c, N, n).conjugate(), N, n);
      write(s.d_own + c, read(s.d_own + c, N, n) + d * read(s.old + c, N, n).conjugate(), N, n);
    }
  }
};

// Both calls begin with (x, own, first state, mask).
struct Sequences {
  const Index B, T, X, H;
  const bool reverse, *const mask;

  explicit Sequences(const Call& call)
      : B(call.size(0, 0)), T(call.size(0, 1)), X(call.size(0, 2)), H(call.size(2, 1)), reverse(call.settings[1]),
        mask(call.size(3, 0) ? call.data<bool>(3) : nullptr) {}
  Index place(Index row, Index turn) const { return row * T + (reverse ? T - 1 - turn : turn); }
  bool real(Index place) const { return !mask || mask[place]; }
};

// -> every state, the last state
template <typename Rule>
static void advance(const Call& call) {
  const Sequences q(call);
  for (Index row = call.begin(q.B), end = call.end(q.B); row < end; row++) {
    const float* old = call.data(2) + row * q.H;
    for (Index turn = 0; turn < q.T; turn++) {
      const Index t = q.place(row, turn);
      float* const h = call.data(4) + t * q.H;
      if (q.real(t)) Rule::advance({q.H, call.data(0) + t * q.X, call.data(1) + (Rule::SHARED ? 0 : t * q.H), old}, h), old = h;
      else clear(h, q.H);
    }
    copy(call.data(5) + row * q.H, old, q.H);
  }
}

// (..., every state, its gradient, the last state's gradient) -> d_x, d_own (if shared, for each row), d_first
template <typename Rule>
static void retreat(const Call& call) {
  const Sequences q(call);
  const Index shared = Rule::SHARED ? call.size(1, 0) : 0;
  for (Index row = call.begin(q.B), end = call.end(q.B); row < end; row++) {
    float* const d_h = call.data(9) + row * q.H;
    copy(d_h, call.data(6) + row * q.H, q.H);
    if (shared) clear(call.data(8) + row * shared, shared);
    for (Index turn = q.T - 1; turn >= 0; turn--) {
      const Index t = q.place(row, turn);
      float *const d_x = call.data(7) + t * q.X, *const d_own = call.data(8) + (Rule::SHARED ? row * shared : t * q.H);
      if (!q.real(t)) {
        clear(d_x, q.X);
        if (!Rule::SHARED) clear(d_own, q.H);
        continue;
      }
      Index before = turn - 1;  // a masked step's output is 0, and not the state
      while (before >= 0 && !q.real(q.place(row, before))) before--;
      const float* old = before < 0 ? call.data(2) + row * q.H : call.data(4) + q.place(row, before) * q.H;
      const Step step{q.H, call.data(0) + t * q.X, call.data(1) + (Rule::SHARED ? 0 : t * q.H), old, d_x, d_own};
      Rule::retreat(step, call.data(5) + t * q.H, d_h);
    }
  }
}

static void (*const ADVANCES[])(const Call&) = {advance<Given>, advance<Gated>, advance<Rotating>};
static void (*const RETREATS[])(const Call&) = {retreat<Given>, retreat<Gated>, retreat<Rotating>};

ENTRY(forward, [](const Call& call) { ADVANCES[call.settings[0]](call); })
ENTRY(backward, [](const Call& call) { RETREATS[call.settings[0]](call); })
