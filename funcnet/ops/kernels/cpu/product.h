// Matrix products on one core, in tiles that fill the registers.
constexpr int PANEL = REGISTERS > 16 ? 3 : 2, TILE = REGISTERS > 16 ? 8 : 6;  // vectors and rows
constexpr int SHORT = 4;  // rows in a tile at the end
constexpr Index BAND = 8 * TILE;  // rows that meet a panel while it is in the nearest cache

// Where the nth of some floats lies. Listed ones make a convolution a product, with no copy of its windows.
struct Every {
  Index stride;
  Index operator[](Index n) const { return n * stride; }
};
struct Listed {
  const int* offsets;
  Index operator[](Index n) const { return offsets[n]; }
};

template <typename Rows = Every, typename Inner = Rows>
struct Left { const float* first; Rows rows; Inner inner; };
struct Right { const float* first; Index across, down; };  // the strides between its vectors

template <int V, int R, typename Inner>
__attribute__((noinline)) static void tile(const float* const* starts, Inner along, Right right, Index inner,
                                           Real (*result)[PANEL]) {
  Real sums[R][V] = {};
  const float *rows[R], *b = right.first;
  EACH(r, R) rows[r] = starts[r];
  for (Index k = 0; k < inner; k++, b += right.down) {
    const Index offset = along[k];
    Real vectors[V];
    EACH(v, V) vectors[v] = at(b + v * right.across);
    EACH(r, R) EACH(v, V) sums[r][v] += rows[r][offset] * vectors[v];
  }
  EACH(r, R) EACH(v, V) result[r][v] = sums[r][v];
}

template <int R, typename Inner>
INLINE void tile_of(int vectors, const float* const* starts, Inner along, Right right, Index inner, Real (*result)[PANEL]) {
  (vectors == 1 ? tile<1, R, Inner> : vectors == 2 ? tile<2, R, Inner> : tile<PANEL, R, Inner>)(starts, along, right, inner, result);
}

// [rows, inner] times [inner, columns], whose last vector must be there in whole.
// `take(row, column, vector)` gets the result. Where it will go, if that is `far`, is fetched meanwhile.
struct Far { const float* first; Index row; };
template <typename Rows, typename Inner, typename Take>
static void multiply(Left<Rows, Inner> left, Right right, Index rows, Index inner, Index columns, Take take, Far far = {}) {
  for (Index band = 0; band < rows; band += BAND)
    for (Index column = 0, vectors; column < columns; column += vectors * W) {
      const Index rest = (columns - column + W - 1) / W, end = least(rows, band + BAND);
      vectors = rest == 4 ? 2 : least(rest, PANEL);
      const Right panel{right.first + column / W * right.across, right.across, right.down};
      for (Index row = band, count; row < end; row += count) {
        count = end - row > TILE && end - row <= 2 * SHORT ? SHORT : least(end - row, TILE);
        const float* starts[TILE];
        EACH(r, TILE) starts[r] = left.first + left.rows[row + least(r, count - 1)];
        if (far.first)
          for (Index r = row; r < row + count; r++)
            EACH(line, (PANEL * W + 15) / 16) __builtin_prefetch(far.first + r * far.row + column + 16 * line, 1);
        Real sums[TILE][PANEL];
        (count > SHORT ? tile_of<TILE, Inner> : tile_of<SHORT, Inner>)(vectors, starts, left.inner, panel, inner, sums);
        for (Index r = 0; r < count; r++) EACH(v, PANEL) if (v < vectors) take(row + r, column + v * W, sums[r][v]);
      }
    }
}

// Takes a result into a matrix of `columns`, or adds it to what is there.
struct Into {
  float* first;
  Index row, columns;
  bool adds;

  LAMBDA void operator()(Index r, Index column, Real sum) const {
    float* to = first + r * row + column;
    store(to, adds ? sum + load(to, columns - column) : sum, columns - column);
  }
};

template <typename Rows, typename Inner>
INLINE void multiply(Left<Rows, Inner> left, Right right, Index rows, Index inner, Index columns, Into into) {
  multiply(left, right, rows, inner, columns, into, {into.first, into.row});
}

// A matrix that is read by vectors. Where it has a `gate`, it is 0 unless that is open, as a ReLU's gradient is.
struct Matrix {
  const float* first;
  Index row;
  const float* gate;

  Matrix from(Index r, Index column) const { return {first + r * row + column, row, gate ? gate + r * row + column : gate}; }
  LAMBDA Real operator()(Index r, Index column, Index count) const {
    const Real value = load(first + r * row + column, count);
    return !gate ? value : load(gate + r * row + column, count) <= 0.f ? ZERO : value;
  }
};

// Room for a right operand of up to [inner, columns], in which each column of vectors is contiguous.
struct Packed : Memory {
  Index across;

  // The odd length keeps the columns out of each other's cache sets.
  Packed(Index inner, Index columns) : Memory((inner | 1) * round_up(columns, W)), across((inner | 1) * W) {}
  operator Right() const { return {items, across, W}; }
  Real& vector(Index k, Index column) const { return at(items + column / W * across + k * W); }

  const Packed& of(Matrix matrix, Index inner, Index columns) const {
    for (Index k = 0; k < inner; k++)
      for (Index column = 0; column < columns; column += W) vector(k, column) = matrix(k, column, columns - column);
    return *this;
  }

  const Packed& of_transposed(Matrix matrix, Index inner, Index columns) const {
    for (Index column = 0; column < columns; column += W)
      for (Index k = 0; k < inner; k += W) {
        Real block[W];
        for (int n = 0; n < W; n++) block[n] = column + n < columns ? matrix(column + n, k, inner - k) : ZERO;
        transpose(block);
        for (int n = 0; n < least(W, inner - k); n++) vector(k + n, column) = block[n];
      }
    return *this;
  }

  // Adds the sum of each column to `totals`.
  void sum_into(float* totals, Index inner, Index columns) const {
    for (Index column = 0; column < columns; column += W) {
      Real sum = ZERO;
      for (Index k = 0; k < inner; k++) sum += vector(k, column);
      Into{totals, 0, columns, true}(0, column, sum);
    }
  }
};
