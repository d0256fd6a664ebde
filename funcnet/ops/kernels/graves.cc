// Graves's RMSProp in one pass: (n, m, delta, gradient, [rate, decay, 1 - decay, momentum, eps]) -> n, m, delta.

static void move(const Call& call) {
  const float* given = call.data(4);
  const float rate = given[0], decay = given[1], rest = given[2], momentum = given[3], eps = given[4];
  const float *squares = call.data(0), *means = call.data(1), *deltas = call.data(2), *gradient = call.data(3);
  float *new_squares = call.data(5), *new_means = call.data(6), *new_deltas = call.data(7);
  for (Index i = call.begin(call.size(0, 0)), end = call.end(call.size(0, 0)); i < end; i += W) {
    const Real g = load(gradient + i, end - i);
    const Real n = decay * load(squares + i, end - i) + rest * (g * g), m = decay * load(means + i, end - i) + rest * g;
    const Real delta = momentum * load(deltas + i, end - i) - rate * g / root(relu(n - m * m) + eps);
    store(new_squares + i, n, end - i), store(new_means + i, m, end - i), store(new_deltas + i, delta, end - i);
  }
}

ENTRY(step, move)
