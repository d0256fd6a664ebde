// Max pooling of x [B, H, W, C] to y [B, I, J, C], and its gradient. `places` numbers each window's largest cell.

struct Pooling {
  Index H, Wide, C, I, J, U, V, down, across, top, left;

  Pooling(const int64_t* x, const int64_t* y, const int64_t* s)
      : H(x[1]), Wide(x[2]), C(x[3]), I(y[1]), J(y[2]), U(s[0]), V(s[1]), down(s[2]), across(s[3]), top(s[4]), left(s[5]) {}
};

// x -> y, and `places` if there is a gradient to come.
static void pool(const Call& call) {
  const Pooling g(call.shapes[0], call.shapes[1], call.settings);
  const Index lines = call.size(0, 0) * g.I, C = g.C;
  float *const y = call.data(1), *const places = call.data(2);
  for (Index line = call.begin(lines), end = call.end(lines); line < end; line++) {
    const Index i = line % g.I * g.down - g.top, first_u = i < 0 ? -i : 0, end_u = least(g.U, g.H - i);
    const float* x = call.data(0) + (line / g.I * g.H + i) * g.Wide * C;
    for (Index out = 0, j = -g.left; out < g.J; out++, j += g.across) {
      const Index first_v = j < 0 ? -j : 0, end_v = least(g.V, g.Wide - j), here = (line * g.J + out) * C;
      for (Index c = 0; c < C; c += W) {
        Real best = ALL(-__builtin_inff());
        Whole place = Whole{} + int(first_u * g.V + first_v);
        for (Index u = first_u; u < end_u; u++)
          for (Index v = first_v; v < end_v; v++) {
            const Real cell = load(x + (u * g.Wide + j + v) * C + c, C - c);
            const Whole wins = (cell > best) | (cell != cell);
            best = wins ? cell : best, place = wins ? Whole{} + int(u * g.V + v) : place;
          }
        store(y + here + c, best, C - c);
        if (places) store(places + here + c, (Real)place, C - c);
      }
    }
  }
}

// (d_y, places) -> d_x. Each cell gathers from the windows that hold it.
static void unpool(const Call& call) {
  const Pooling g(call.shapes[2], call.shapes[0], call.settings);
  const Index rows = call.size(0, 0) * g.H, C = g.C;
  const float *const d_y = call.data(0), *const places = call.data(1);
  for (Index row = call.begin(rows), end = call.end(rows); row < end; row++) {
    const Index i = row % g.H + g.top, image = row / g.H * g.I;
    const Index first_i = i < g.U ? 0 : (i - g.U) / g.down + 1, end_i = least(g.I, i / g.down + 1);
    float* d_x = call.data(2) + row * g.Wide * C;
    for (Index j = g.left, first_j = 0, end_j = 0; j < g.Wide + g.left; j++, d_x += C) {
      while (first_j * g.across + g.V <= j) first_j++;
      while (end_j < g.J && end_j * g.across <= j) end_j++;
      for (Index c = 0; c < C; c += W) {
        Real sum = ZERO;
        for (Index a = first_i; a < end_i; a++)
          for (Index b = first_j; b < end_j; b++) {
            const Index there = ((image + a) * g.J + b) * C + c;
            const int place = (i - a * g.down) * g.V + j - b * g.across;
            sum += (Whole)load(places + there, C - c) == place ? load(d_y + there, C - c) : ZERO;
          }
        store(d_x + c, sum, C - c);
      }
    }
  }
}

ENTRY(forward, pool)
ENTRY(backward, unpool)
