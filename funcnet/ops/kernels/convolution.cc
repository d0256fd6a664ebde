// A convolution as a product whose left operand is read from a padded copy of a few rows of the images.
// x is [B, H, W, C], the kernel [U, V, C, O] and y [B, I, J, O]. Each of B × I is a line.

constexpr Index STRETCH = 1 << 15;  // floats of x or of y that are worked on together

struct Geometry {
  Index H, Wide, C, U, V, O, I, J, down, across, top, left, gap_down, gap_across, relu;
  Index tall, broad, taps, first, end, lines;  // of a padded image; of a window; this part's lines, and those at once

  Geometry(const Call& call, const int64_t* kernel, const int64_t* y)
      : H(call.size(0, 1)), Wide(call.size(0, 2)), C(call.size(0, 3)), U(kernel[0]), V(kernel[1]), O(kernel[3]),
        I(y[1]), J(y[2]), down(call.settings[0]), across(call.settings[1]), top(call.settings[2]),
        left(call.settings[3]), gap_down(call.settings[4]), gap_across(call.settings[5]), relu(call.settings[6]),
        tall((I - 1) * down + (U - 1) * gap_down + 1), broad((J - 1) * across + (V - 1) * gap_across + 1),
        taps(U * V * C), first(call.begin(y[0] * I)), end(call.end(y[0] * I)) {
    lines = STRETCH / (J * (C * down * across + O)) + 1;
    // Large weights come from afar, so they must meet enough positions.
    if (lines * J < 4 * BAND) lines = 4 * BAND / J + 1;
  }

  Index row_of(Index line) const { return line / I * tall + line % I * down; }  // among all padded images
  Index most_rows() const { return lines * down + (lines / I + 2) * tall_window(); }
  Index tall_window() const { return (U - 1) * gap_down + 1; }
};

// The rows that some lines read, where each of their windows starts, and where its cells lie from there.
struct Windows {
  const Geometry& g;
  const Memory padded, start_list, cell_list;
  int *const starts = (int*)start_list.items, *const cells = (int*)cell_list.items;

  explicit Windows(const Geometry& g)
      : g(g), padded(g.most_rows() * g.broad * g.C), start_list(g.lines * g.J), cell_list(g.taps) {
    for (Index tap = 0; !Memory::lacking && tap < g.U * g.V; tap++)
      for (Index c = 0; c < g.C; c++)
        cells[tap * g.C + c] = (tap / g.V * g.gap_down * g.broad + tap % g.V * g.gap_across) * g.C + c;
  }

  void read(const float* x, const float* gate, Index line, Index count) const {
    const Index top = g.row_of(line), wide = g.broad * g.C;
    const Index from = g.left > 0 ? least(g.left, g.broad) : 0, real = (least(g.Wide + g.left, g.broad) - from) * g.C;
    for (Index row = top; row < g.row_of(line + count - 1) + g.tall_window(); row++) {
      float* to = padded.items + (row - top) * wide;
      const Index i = row % g.tall - g.top;
      if (i < 0 || i >= g.H || real <= 0) {
        clear(to, wide);
        continue;
      }
      clear(to, from * g.C), clear(to + from * g.C + real, wide - from * g.C - real);
      const Matrix source = Matrix{x, g.C, gate}.from((row / g.tall * g.H + i) * g.Wide + from - g.left, 0);
      for (Index n = 0; n < real; n += W) store(to + from * g.C + n, source(0, n, real - n), real - n);
    }
    for (Index n = 0; n < count; n++)
      for (Index j = 0, start = (g.row_of(line + n) - top) * wide; j < g.J; j++)
        starts[n * g.J + j] = start + j * g.across * g.C;
  }
};

constexpr Index WIDE = 2 * PANEL * W;  // columns of large weights that are packed at once

// (x, kernel, bias, gate) -> y. A gate that is not empty is laid out as x is.
static void convolve(const Call& call) {
  const Geometry g(call, call.shapes[1], call.shapes[4]);
  const Windows windows(g);
  const bool whole = g.taps * g.O <= 1 << 18;
  const Index most = whole ? g.O : WIDE, O = g.O;
  const Packed kernel(g.taps, most);
  if (Memory::lacking) return;
  const bool rectifies = g.relu;
  for (Index column = 0; column < O; column += most) {
    const Index wide = least(O - column, most);
    const float* bias = call.data(2) + column;
    kernel.of({call.data(1) + column, O}, g.taps, wide);
    for (Index line = g.first; line < g.end; line += g.lines) {
      const Index count = least(g.end - line, g.lines);
      windows.read(call.data(0), call.size(3, 0) ? call.data(3) : nullptr, line, count);
      float* y = call.data(4) + line * g.J * O + column;
      const Left<Listed> left{windows.padded.items, {windows.starts}, {windows.cells}};
      multiply(left, kernel, count * g.J, g.taps, wide, [=](Index r, Index c, Real sum) LAMBDA {
        sum += load(bias + c, wide - c);
        store(y + r * O + c, rectifies ? relu(sum) : sum, wide - c);
      }, {y, O});
    }
  }
}

// (x, d_y, y) -> d_kernel [parts, U, V, C, O], d_bias [parts, O]
static void differentiate(const Call& call) {
  const Geometry g(call, call.shapes[3] + 1, call.shapes[1]);
  const Windows windows(g);
  const Index O = g.O, DEEP = 4 * BAND;
  const Packed block(DEEP, O);
  if (Memory::lacking) return;
  float *d_kernel = call.data(3) + call.part * g.taps * O, *d_bias = call.data(4) + call.part * O;
  const Matrix d_y{call.data(1), O, g.relu ? call.data(2) : nullptr};
  clear(d_kernel, g.taps * O), clear(d_bias, O);
  for (Index line = g.first; line < g.end; line += g.lines) {
    const Index count = least(g.end - line, g.lines), positions = count * g.J;
    const Index even = round_up(positions, DEEP) / DEEP, each = round_up(positions, even) / even;
    windows.read(call.data(0), nullptr, line, count);
    for (Index position = 0; position < positions; position += each) {
      const Index deep = least(positions - position, each);
      block.of(d_y.from(line * g.J + position, 0), deep, O).sum_into(d_bias, deep, O);
      const Left<Listed> left{windows.padded.items, {windows.cells}, {windows.starts + position}};
      multiply(left, block, g.taps, deep, O, Into{d_kernel, O, O, true});
    }
  }
}

ENTRY(forward, convolve)
ENTRY(gradient, differentiate)
