// y = x w + bias, with or without a ReLU, and its gradients. x is [N, F] and w [F, H]. The one setting is the ReLU.

constexpr Index DEEP = 512, WIDE = 192;  // of a block of the right operand, which stays in a core's cache
constexpr Index TOKENS = 256;            // in a block of the weights' gradient

// (x, w, bias) -> y. Or, with `back`, (d_y, w, y) -> d_x.
static void apply(const Call& call, bool back) {
  const Index first = call.begin(call.size(0, 0)), rows = call.end(call.size(0, 0)) - first;
  const Index inner = call.size(0, 1), columns = call.size(3, 1);
  const bool gated = back && call.settings[0];
  const Packed block(least(inner, DEEP), least(columns, WIDE));
  const Memory opened(gated ? rows * inner : 0);
  if (Memory::lacking) return;
  const float *x = call.data(0) + first * inner, *bias = back ? nullptr : call.data(2);
  if (gated) {
    const Matrix d_y{x, 0, call.data(2) + first * inner};
    for (Index n = 0; n < rows * inner; n += W) store(opened.items + n, d_y(0, n, rows * inner - n), rows * inner - n);
    x = opened.items;
  }
  const Matrix w{call.data(1), call.size(1, 1)};
  for (Index column = 0; column < columns; column += WIDE)
    for (Index k = 0; k < inner; k += DEEP) {
      const Index wide = least(columns - column, WIDE), deep = least(inner - k, DEEP);
      back ? block.of_transposed(w.from(column, k), deep, wide) : block.of(w.from(k, column), deep, wide);
      float* y = call.data(3) + first * columns + column;
      const bool rectifies = !back && call.settings[0] && k + deep == inner;
      multiply(Left<>{x + k, {inner}, {1}}, block, rows, deep, wide, [=](Index r, Index c, Real sum) LAMBDA {
        sum += k ? load(y + r * columns + c, wide - c) : bias ? load(bias + column + c, wide - c) : ZERO;
        store(y + r * columns + c, rectifies ? relu(sum) : sum, wide - c);
      }, {y, columns});
    }
}

// (x, d_y, y) -> d_w [parts, F, H], d_bias [parts, H]
static void differentiate(const Call& call) {
  const Index F = call.size(0, 1), H = call.size(1, 1), first = call.begin(call.size(0, 0)), end = call.end(call.size(0, 0));
  float *d_w = call.data(3) + call.part * F * H, *d_bias = call.data(4) + call.part * H;
  const Packed block(TOKENS, least(H, WIDE));
  if (Memory::lacking) return;
  const Matrix d_y{call.data(1), H, call.settings[0] ? call.data(2) : nullptr};
  clear(d_bias, H);
  if (first == end) clear(d_w, F * H);
  for (Index column = 0; column < H; column += WIDE)
    for (Index token = first; token < end; token += TOKENS) {
      const Index wide = least(H - column, WIDE), deep = least(end - token, TOKENS);
      block.of(d_y.from(token, column), deep, wide).sum_into(d_bias + column, deep, wide);
      multiply(Left<>{call.data(0) + token * F, {1}, {F}}, block, F, deep, wide, Into{d_w + column, H, wide, token > first});
    }
}

ENTRY(forward, [](const Call& call) { apply(call, false); })
ENTRY(backward, [](const Call& call) { apply(call, true); })
ENTRY(gradient, differentiate)
