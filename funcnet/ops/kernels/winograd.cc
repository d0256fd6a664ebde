// 3 × 3 convolution with a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3).
//
// Lavin and Gray (2016), "Fast Algorithms for Convolutional Neural Networks". Each tile of 4 × 4 outputs and the
// kernel are taken as polynomials, whose values at 6 × 6 points are multiplied. That is one matrix product over the
// channels for each point. The calls and settings are those of convolution.cc, at a stride and dilation of 1.

// The points are 0, ±2/3, ±3/2 and infinity, which round little.
constexpr float p = 2 / 3.f, q = 3 / 2.f, s = p * p + q * q, by_p = 1 / (2 * p * p * (p * p - q * q)),
                by_q = 1 / (2 * q * q * (q * q - p * p));
constexpr float OF_INPUTS[6][6] = {{1, 0, -s, 0, 1, 0},           {0, -p * q * q, -q * q, p, 1, 0},
                                   {0, p * q * q, -q * q, -p, 1, 0}, {0, -q * p * p, -p * p, q, 1, 0},
                                   {0, q * p * p, -p * p, -q, 1, 0}, {0, 1, 0, -s, 0, 1}};
constexpr float OF_KERNEL[6][3] = {{1, 0, 0},                      {by_p, by_p * p, by_p * p * p},
                                   {by_p, -by_p * p, by_p * p * p}, {by_q, by_q * q, by_q * q * q},
                                   {by_q, -by_q * q, by_q * q * q}, {0, 0, 1}};
constexpr float OF_OUTPUTS[6][4] = {{1, 0, 0, 0},         {1, p, p * p, p * p * p},   {1, -p, p * p, -p * p * p},
                                    {1, q, q * q, q * q * q}, {1, -q, q * q, -q * q * q}, {0, 0, 0, 1}};

// Takes FROM × FROM vectors, `read(i, j)`, through the matrix or its transpose along both axes, to `write(i, j, v)`.
template <int FROM, int TO, int N, typename Read, typename Write>
INLINE void transform(const float (&matrix)[6][N], Read read, Write write) {
  auto mixed = [&](const Real(&given)[FROM], int to) LAMBDA {
    Real sum = -ZERO;
    EACH(n, FROM) if (const float factor = TO == 6 ? matrix[to][n] : matrix[n][to]) sum += factor * given[n];
    return sum;
  };
  Real half[TO][FROM];
  for (int i = 0; i < FROM; i++) {
    Real given[FROM];
    EACH(j, FROM) given[j] = read(i, j);
    EACH(j, TO) half[j][i] = mixed(given, j);
  }
  for (int j = 0; j < TO; j++) EACH(i, TO) write(i, j, mixed(half[j], i));
}

struct Images { Matrix cells; Index H, Wide, C; };

// For each point a matrix with a row of `wide` floats for each tile or channel.
struct Points : Memory {
  Index wide, apart;
  Points(Index rows, Index columns)  // the extra 16 keep the points out of each other's cache sets
      : Memory(36 * (rows * round_up(columns, W) + 16)), wide(round_up(columns, W)), apart(rows * wide + 16) {}
  float* of(int point) const { return items + point * apart; }
};

struct Tiles {
  Index high, broad, first, end, group;
  struct Place { Index image, i, j; };

  Tiles(const Call& call, const int64_t* y, Index C, Index O) : high((y[1] + 3) / 4), broad((y[2] + 3) / 4) {
    first = call.begin(y[0] * high * broad), end = call.end(y[0] * high * broad);
    group = C * O <= 2048 ? 32 : 64;  // fewer stay in the cache, but large weights do not, and must meet more
  }
  Place operator[](Index tile) const { return {tile / (high * broad), tile / broad % high * 4, tile % broad * 4}; }
};

// One tile's N × N cells at the points, into a row of each point's matrix.
template <int N, const float (&MATRIX)[6][N]>
static void to_points(const Images x, Tiles::Place place, const Points& points, Index row) {
  const bool inside = place.i >= 0 && place.j >= 0 && place.i + N <= x.H && place.j + N <= x.Wide;
  const Index corner = (place.image * x.H + place.i) * x.Wide + place.j, apart = points.apart;
  for (Index c = 0; c < x.C; c += W) {
    float* to = points.items + row * points.wide + c;
    auto read = [&](Index i, Index j) LAMBDA {
      const bool real = inside || (size_t(place.i + i) < size_t(x.H) && size_t(place.j + j) < size_t(x.Wide));
      return real ? x.cells(corner + i * x.Wide + j, c, x.C - c) : ZERO;
    };
    transform<N, 6>(MATRIX, read, [&](int i, int j, Real value) LAMBDA { at(to + (6 * i + j) * apart) = value; });
  }
}

// A bit for each of a tile's 6 × 6 cells that is not all zeros.
static Index lit_cells(const Images x, Tiles::Place place) {
  Index bits = 0;
  for (Index i = place.i < 0 ? -place.i : 0; i < least(6, x.H - place.i); i++)
    for (Index j = place.j < 0 ? -place.j : 0; j < least(6, x.Wide - place.j); j++) {
      const float* cell = x.cells.first + ((place.image * x.H + place.i + i) * x.Wide + place.j + j) * x.C;
      for (Index c = 0; c < x.C; c += W)
        if (any(load(cell + c, x.C - c) != 0.f)) {
          bits |= 1ll << (6 * i + j);
          break;
        }
    }
  return bits;
}

// (x, kernel, bias, gate) -> y
static void convolve(const Call& call) {
  const Index C = call.size(0, 3), O = call.size(4, 3), I = call.size(4, 1), J = call.size(4, 2);
  const Images x{{call.data(0), C, call.size(3, 0) ? call.data(3) : nullptr}, call.size(0, 1), call.size(0, 2), C};
  const Tiles tiles(call, call.shapes[4], C, O);
  const Points kernel(C, O), inputs(tiles.group, C), outputs(tiles.group, O);
  if (Memory::lacking) return;
  const bool rectifies = call.settings[6];
  for (Index o = 0; o < O; o += W)
    for (Index c = 0; c < C; c++)
      transform<3, 6>(OF_KERNEL, [&](int u, int v) LAMBDA { return load(call.data(1) + ((3 * u + v) * C + c) * O + o, O - o); },
                      [&](int i, int j, Real value) LAMBDA { at(kernel.of(6 * i + j) + o * C + c * W) = value; });
  for (Index first = tiles.first; first < tiles.end; first += tiles.group) {
    const Index count = least(tiles.end - first, tiles.group);
    Index lit[64];
    for (Index n = 0; n < count; n++) {
      Tiles::Place place = tiles[first + n];
      place.i -= call.settings[2], place.j -= call.settings[3];
      to_points<6, OF_INPUTS>(x, place, inputs, n), lit[n] = lit_cells(x, place);
    }
    for (int point = 0; point < 36; point++)
      multiply(Left<>{inputs.of(point), {inputs.wide}, {1}}, {kernel.of(point), C * W, W}, count, C, O,
               [to = outputs.of(point), wide = outputs.wide](Index r, Index c, Real sum) LAMBDA { at(to + r * wide + c) = sum; });
    for (Index n = 0; n < count; n++) {
      const Tiles::Place place = tiles[first + n];
      const Index bits = lit[n], apart = outputs.apart;
      for (Index o = 0; o < O; o += W) {
        const float* from = outputs.items + n * outputs.wide + o;
        float* y = call.data(4) + ((place.image * I + place.i) * J + place.j) * O + o;
        const Real bias = load(call.data(2) + o, O - o);
        auto write = [&](int i, int j, Real value) LAMBDA {
          if (place.i + i >= I || place.j + j >= J) return;
          // A blank window must give 0, and not its tile's rounding errors, which would open a ReLU.
          value = bits >> (6 * i + j) & 0b111000111000111 ? value + bias : bias;
          store(y + (i * J + j) * O, rectifies ? relu(value) : value, O - o);
        };
        transform<6, 4>(OF_OUTPUTS, [&](int i, int j) LAMBDA { return at(from + (6 * i + j) * apart); }, write);
      }
    }
  }
}

// (x, d_y, y) -> d_kernel [parts, 3, 3, C, O], d_bias [parts, O]
static void differentiate(const Call& call) {
  const Index C = call.size(0, 3), O = call.size(1, 3), I = call.size(1, 1), J = call.size(1, 2);
  const Images x{{call.data(0), C}, call.size(0, 1), call.size(0, 2), C};
  const Images d_y{{call.data(1), O, call.settings[6] ? call.data(2) : nullptr}, I, J, O};
  const Tiles tiles(call, call.shapes[1], C, O);
  const Points sums(C, O), inputs(tiles.group, C), outputs(tiles.group, O);
  if (Memory::lacking) return;
  float *d_kernel = call.data(3) + call.part * 9 * C * O, *d_bias = call.data(4) + call.part * O;
  clear(sums.items, 36 * sums.apart), clear(d_bias, O);
  for (Index first = tiles.first; first < tiles.end; first += tiles.group) {
    const Index count = least(tiles.end - first, tiles.group);
    for (Index n = 0; n < count; n++) {
      const Tiles::Place place = tiles[first + n];
      to_points<6, OF_INPUTS>(x, {place.image, place.i - call.settings[2], place.j - call.settings[3]}, inputs, n);
      to_points<4, OF_OUTPUTS>(d_y, place, outputs, n);
      for (Index o = 0; o < O; o += W) {
        Real sum = ZERO;
        for (Index i = place.i; i < least(I, place.i + 4); i++)
          for (Index j = place.j; j < least(J, place.j + 4); j++) sum += d_y.cells((place.image * I + i) * J + j, o, O - o);
        Into{d_bias, 0, O, true}(0, o, sum);
      }
    }
    for (int point = 0; point < 36; point++)
      multiply(Left<>{inputs.of(point), {1}, {inputs.wide}}, {outputs.of(point), W, outputs.wide}, C, count, O,
               [to = sums.of(point), wide = sums.wide](Index r, Index c, Real sum) LAMBDA { at(to + r * wide + c) += sum; });
  }
  for (Index c = 0; c < C; c++)
    for (Index o = 0; o < O; o += W)
      transform<6, 3>(OF_KERNEL, [&](int i, int j) LAMBDA { return at(sums.of(6 * i + j) + c * sums.wide + o); },
                      [&](int u, int v, Real value) LAMBDA { store(d_kernel + ((3 * u + v) * C + c) * O + o, value, O - o); });
}

ENTRY(forward, convolve)
ENTRY(gradient, differentiate)
