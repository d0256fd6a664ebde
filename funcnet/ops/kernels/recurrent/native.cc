// A whole recurrence on one core, with its products, on only those tokens that are not masked.
//
// Before this file stand `cell` and `cell_vjp` on vectors of units, and the counts of elementwise.py. `ids` is
// [B, T], `z` [B, T, F], `V` [F, X H], `U` [H, G H], `outputs` [B, T, Y H], and the rest [B, count H].
// A masked token's id is negative. With LOOKUP, F is 0, V is a table, and a token's z V is the row of its id.
// `kept` has a LINE for each token, in the order of the steps: z V unless it is in a table, the first state times U, and the states.

constexpr Index HIDDEN = LOOKUP ? 0 : round_up(X * H, 16), STATES = HIDDEN + round_up(G * H, 16),
                LINE = STATES + round_up(S * H, 16);
constexpr int VECTORS = (H + W - 1) / W;
constexpr Index CHUNK = H > 128 ? 192 : 96;  // tokens whose gradients stay in the cache until the weights' have been taken

// The last vector overlaps the one before, so some units are computed twice, from the same numbers.
INLINE int unit_of(int vector) { return (vector + 1) * W < H ? vector * W : H - W; }

struct Sequence {
  const int* ids;
  bool reverse;
  const float *z, *constants, *V, *U;
  Index B, T, F, own_rows;

  explicit Sequence(const Call& call)
      : ids(call.data<int>(0)), reverse(*call.data<bool>(1)), z(call.data(2)), constants(call.data(3)),
        V(call.data(4)), U(call.data(5)), B(call.size(2, 0)), T(call.size(2, 1)), F(call.size(2, 2)),
        own_rows(call.size(3, 0)) {}

  Index token(Index row, Index step) const { return row * T + (reverse ? T - 1 - step : step); }
  const float* driven(const float* line, Index token) const { return LOOKUP ? V + ids[token] * Index(X * H) : line; }
  Index own(Index row) const { return own_rows > 1 ? row : 0; }  // all rows may share their constants
  Index count(Index step) const {
    Index real = 0;
    for (Index row = 0; row < B; row++) real += ids[token(row, step)] >= 0;
    return real;
  }
};

struct Arguments {
  Real x[X], ARRAY(own, P), hidden[G], states[S];

  Arguments(const float* driven, const float* line, const float* constants, int u) {
    EACH(n, X) x[n] = at(driven + n * H + u);
    EACH(n, P) own[n] = at(constants + n * H + u);
    EACH(n, G) hidden[n] = at(line + HIDDEN + n * H + u);
    EACH(n, S) states[n] = at(line + STATES + n * H + u);
  }
};

// (ids, reverse, z, constants, V, U, first) -> outputs, last, and `kept` if there is a gradient to come.
static void run(const Call& call) {
  const Sequence s(call);
  float *outputs = call.data(7), *last = call.data(8);
  const bool keeps = call.data(9);
  const Packed V(s.F, X * H), U(H, G * H);
  const Memory z(s.B * s.F), latest(keeps ? 0 : s.B * LINE);
  if (Memory::lacking) return;
  V.of({s.V, X * H}, s.F, X * H), U.of({s.U, G * H}, H, G * H);
  float* lines = keeps ? call.data(9) : latest.items;
  copy(last, call.data(6), s.B * S * H);
  for (Index step = 0; step < s.T; step++) {
    Index count = 0;
    for (Index row = 0; row < s.B; row++) {
      if (s.ids[s.token(row, step)] < 0) continue;
      copy(z.items + count * s.F, s.z + s.token(row, step) * s.F, s.F);
      copy(lines + count++ * LINE + STATES, last + row * S * H, S * H);
    }
    if (!LOOKUP) multiply(Left<>{z.items, {s.F}, {1}}, V, count, s.F, X * H, Into{lines, LINE, X * H});
    multiply(Left<>{lines + STATES, {LINE}, {1}}, U, count, H, G * H, Into{lines + HIDDEN, LINE, G * H});
    const float* line = lines;
    for (Index row = 0; row < s.B; row++) {
      float* output = outputs + s.token(row, step) * Y * H;
      if (s.ids[s.token(row, step)] < 0) {
        clear(output, Y * H);
        continue;
      }
      for (int vector = 0; vector < VECTORS; vector++) {
        const int u = unit_of(vector);
        const Arguments given(s.driven(line, s.token(row, step)), line, s.constants + s.own(row) * P * H, u);
        Real after[S], y[Y];
        cell(given.x, given.own, given.hidden, given.states, after, y);
        EACH(n, S) at(last + (row * S + n) * H + u) = after[n];
        EACH(n, Y) at(output + n * H + u) = y[n];
      }
      line += LINE;
    }
    if (keeps) lines += count * LINE;
  }
}

// (ids, reverse, z, constants, V, U, kept, d_outputs, d_last) -> d_z, d_constants, d_V, d_U, d_first
static void run_backward(const Call& call) {
  const Sequence s(call);
  float *d_z = call.data(9), *d_V = call.data(11), *d_U = call.data(12), *d_states = call.data(13);
  // A token's gradients at both products, and their left operands. Strides of 4 kB would share a cache set.
  constexpr Index D_HIDDEN = round_up(X * H, 16), STATE = D_HIDDEN + round_up(G * H, 16), Z = STATE + round_up(H, 16);
  const Index wide = (Z + round_up(s.F, 16)) | 16, back = round_up(s.F > H ? s.F : H, 16);
  const Packed V(X * H, s.F), U(G * H, H), panel(CHUNK + s.B, PANEL * W);
  const Memory chunk((CHUNK + s.B) * wide), through(s.B * back);
  const Zeros d_own(s.own_rows * VECTORS * P * W);
  if (Memory::lacking) return;
  V.of_transposed({s.V, X * H}, X * H, s.F), U.of_transposed({s.U, G * H}, G * H, H);
  clear(d_V, call.size(4, 0) * X * H), clear(d_U, H * G * H);
  const float* lines = call.data(6);
  for (Index step = 0; step < s.T; step++) lines += s.count(step) * LINE;
  copy(d_states, call.data(8), s.B * S * H);
  for (Index step = s.T - 1, waiting = 0; step >= 0; step--) {
    const Index count = s.count(step);
    const float* line = lines -= count * LINE;
    float *const d_lines = chunk.items + waiting * wide, *d_line = d_lines;
    for (Index row = 0; row < s.B; row++) {
      const Index token = s.token(row, step);
      if (s.ids[token] < 0) continue;
      float later[S * H];
      copy(later, d_states + row * S * H, S * H);
      copy(d_line + STATE, line + STATES, H), copy(d_line + Z, s.z + token * s.F, s.F);
      for (int vector = 0; vector < VECTORS; vector++) {
        const int u = unit_of(vector);
        const Arguments given(s.driven(line, token), line, s.constants + s.own(row) * P * H, u);
        Real d_after[S], d_y[Y], d_x[X], ARRAY(d_step, P), d_hidden[G], d_before[S];
        EACH(n, S) d_after[n] = at(later + n * H + u);
        EACH(n, Y) d_y[n] = at(call.data(7) + (token * Y + n) * H + u);
        cell_vjp(given.x, given.own, given.hidden, given.states, d_after, d_y, d_x, d_step, d_hidden, d_before);
        EACH(n, X) at(d_line + n * H + u) = d_x[n];
        EACH(n, P) at(d_own.items + ((s.own(row) * VECTORS + vector) * P + n) * W) += d_step[n];
        EACH(n, G) at(d_line + D_HIDDEN + n * H + u) = d_hidden[n];
        EACH(n, S) at(d_states + (row * S + n) * H + u) = d_before[n];
      }
      for (Index n = 0; LOOKUP && n < X * H; n += W) Into{d_V, X * H, X * H, true}(s.ids[token], n, at(d_line + n));
      line += LINE, d_line += wide;
    }
    multiply(Left<>{d_lines + D_HIDDEN, {wide}, {1}}, U, count, G * H, H, Into{through.items, back, back});
    for (Index row = 0, n = 0; row < s.B; row++) {
      if (s.ids[s.token(row, step)] < 0) continue;
      float *d_state = d_states + row * S * H, *more = through.items + n++ * back;
      const Real end = at(d_state + H - W) + at(more + H - W);
      for (int u = 0; u + W < H; u += W) at(d_state + u) += at(more + u);
      at(d_state + H - W) = end;
    }
    multiply(Left<>{d_lines, {wide}, {1}}, V, count, X * H, s.F, Into{through.items, back, back});
    for (Index row = 0, n = 0; row < s.B; row++) {
      float* to = d_z + s.token(row, step) * s.F;
      s.ids[s.token(row, step)] >= 0 ? copy(to, through.items + n++ * back, s.F) : clear(to, s.F);
    }
    if ((waiting += count) < CHUNK && step) continue;
    auto add = [&](Index left, Index right, float* to, Index rows, Index columns) {
      for (Index column = 0; rows && column < columns; column += PANEL * W) {
        const Index some = least(columns - column, PANEL * W);
        panel.of({chunk.items + right + column, wide}, waiting, some);
        multiply(Left<>{chunk.items + left, {1}, {wide}}, panel, rows, waiting, some, Into{to + column, columns, some, true});
      }
    };
    add(Z, 0, d_V, s.F, X * H), add(STATE, D_HIDDEN, d_U, H, G * H);
    waiting = 0;
  }
  for (Index row = 0; row < s.own_rows; row++)
    for (int vector = 0; vector < VECTORS; vector++)
      EACH(n, P) at(call.data(10) + (row * P + n) * H + unit_of(vector)) = at(d_own.items + ((row * VECTORS + vector) * P + n) * W);
}

ENTRY(forward, run)
ENTRY(backward, run_backward)
