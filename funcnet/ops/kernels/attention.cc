// Attention and its gradient, a block of queries at a time, whose scores never leave the cache.
//
// q is [B, T, H, D], k [B, S, G, D], v [B, S, G, E] and y [B, T, H, E]. `allowed` is [B, S, 1 or T] and dropout's
// `factors` [B, H, S, T]; either may be empty. The one setting is whether it is causal. A block's scores have a row
// for each key, so the softmax runs down whole vectors.

constexpr Index BLOCK = 32;  // queries
constexpr float NEVER = -__builtin_inff();

struct Attention {
  const Call& call;
  const Index T = call.size(0, 1), H = call.size(0, 2), D = call.size(0, 3), S = call.size(1, 1), G = call.size(1, 2),
              E = call.size(2, 3), pairs = call.size(0, 0) * G;
  const float scale = 1 / __builtin_sqrt((double)D);
  const Packed queries{D, BLOCK};
  const Memory weights{S * BLOCK};

  // How many keys the queries before `end` can read.
  Index reach(Index end) const { return !call.settings[0] ? S : end + S - T > 0 ? end + S - T : 0; }
  const float* of_query(int n, Index b, Index t, Index h) const { return call.data(n) + ((b * T + t) * H + h) * call.size(n, 3); }
  const float* of_key(int n, Index b, Index g) const { return call.data(n) + (b * S * G + g) * call.size(n, 3); }
  Matrix factors(Index b, Index h, Index t) const { return {call.size(4, 0) ? call.data(4) + (b * H + h) * S * T + t : nullptr, T}; }

  // The softmax's weights for `count` queries from `t` on. One with nothing to read gets zeros.
  void weigh(Index b, Index h, Index t, Index count) const {
    const Index keys = reach(t + count), each = call.size(3, 2), open_to_all = reach(t + 1);
    const float* allowed = call.size(3, 0) ? call.data(3) + b * S * each : nullptr;
    queries.of_transposed({of_query(0, b, t, h), H * D}, D, count);
    multiply(Left<>{of_key(1, b, h / (H / G)), {G * D}, {1}}, queries, keys, D, count, Into{weights.items, BLOCK, BLOCK});
    for (Index c = 0; c < count; c += W) {
      float* const column = weights.items + c;
      Whole last;
      EACH(n, W) last[n] = t + c + n + S - T;
      Real largest = ALL(NEVER), total = ZERO;
      for (Index s = 0; s < keys; s++) {
        Real score = at(column + s * BLOCK) * scale;
        if (s >= open_to_all) score = int(s) <= last ? score : ALL(NEVER);
        if (allowed) score = (each > 1 ? load(allowed + s * T + t + c, count - c) : ALL(allowed[s])) != 0.f ? score : ALL(NEVER);
        at(column + s * BLOCK) = score, largest = score > largest ? score : largest;
      }
      largest = largest == NEVER ? ZERO : largest;
      for (Index s = 0; s < keys; s++) total += at(column + s * BLOCK) = expf(at(column + s * BLOCK) - largest);
      const Real share = total == 0.f ? ZERO : 1.f / total;
      for (Index s = 0; s < keys; s++) at(column + s * BLOCK) *= share;
    }
  }
};

// (q, k, v, allowed, factors) -> y
static void attend(const Call& call) {
  const Attention a{call};
  const Packed values(a.S, a.E);
  if (Memory::lacking) return;
  for (Index pair = call.begin(a.pairs); pair < call.end(a.pairs); pair++) {
    const Index b = pair / a.G, g = pair % a.G;
    values.of({a.of_key(2, b, g), a.G * a.E}, a.S, a.E);
    for (Index h = g * (a.H / a.G); h < (g + 1) * (a.H / a.G); h++)
      for (Index t = 0; t < a.T; t += BLOCK) {
        const Index count = least(a.T - t, BLOCK), keys = a.reach(t + count);
        a.weigh(b, h, t, count);
        if (const Matrix factors = a.factors(b, h, t); factors.first)
          for (Index s = 0; s < keys; s++)
            for (Index c = 0; c < count; c += W) at(a.weights.items + s * BLOCK + c) *= factors(s, c, count - c);
        multiply(Left<>{a.weights.items, {1}, {BLOCK}}, values, count, keys, a.E, Into{(float*)a.of_query(5, b, t, h), a.H * a.E, a.E});
      }
  }
}

// (q, k, v, allowed, factors, d_y) -> d_q, d_k, d_v
static void differentiate(const Call& call) {
  const Attention a{call};
  const Index D = a.D, E = a.E;
  const Packed all_keys(a.S, D), signal(E, BLOCK), by_query(BLOCK, D > E ? D : E);
  const Memory slopes(a.S * BLOCK);
  if (Memory::lacking) return;
  for (Index pair = call.begin(a.pairs); pair < call.end(a.pairs); pair++) {
    const Index b = pair / a.G, g = pair % a.G;
    const Into d_k{(float*)a.of_key(7, b, g), a.G * D, D, true}, d_v{(float*)a.of_key(8, b, g), a.G * E, E, true};
    for (Index s = 0; s < a.S; s++) clear(d_k.first + s * d_k.row, D), clear(d_v.first + s * d_v.row, E);
    all_keys.of({a.of_key(1, b, g), a.G * D}, a.S, D);
    for (Index h = g * (a.H / a.G); h < (g + 1) * (a.H / a.G); h++)
      for (Index t = 0; t < a.T; t += BLOCK) {
        const Index count = least(a.T - t, BLOCK), keys = a.reach(t + count);
        const Matrix d_y{a.of_query(5, b, t, h), a.H * E}, factors = a.factors(b, h, t);
        a.weigh(b, h, t, count);
        multiply(Left<>{a.of_key(2, b, g), {a.G * E}, {1}}, signal.of_transposed(d_y, E, count), keys, E, count,
                 Into{slopes.items, BLOCK, BLOCK});
        for (Index c = 0; c < count; c += W) {
          Real mean = ZERO;
          for (Index s = 0; s < keys; s++) {
            Real& slope = at(slopes.items + s * BLOCK + c);
            if (factors.first) slope *= factors(s, c, count - c);
            mean += slope * at(a.weights.items + s * BLOCK + c);
          }
          for (Index s = 0; s < keys; s++) {
            Real &slope = at(slopes.items + s * BLOCK + c), &weight = at(a.weights.items + s * BLOCK + c);
            slope = weight * (slope - mean) * a.scale;
            if (factors.first) weight *= factors(s, c, count - c);
          }
        }
        multiply(Left<>{a.weights.items, {BLOCK}, {1}}, by_query.of(d_y, count, E), keys, count, E, d_v);
        multiply(Left<>{slopes.items, {BLOCK}, {1}}, by_query.of({a.of_query(0, b, t, h), a.H * D}, count, D), keys, count, D, d_k);
        multiply(Left<>{slopes.items, {1}, {BLOCK}}, all_keys, count, keys, D, Into{(float*)a.of_query(6, b, t, h), a.H * D, D});
      }
  }
}

ENTRY(forward, attend)
ENTRY(backward, differentiate)
