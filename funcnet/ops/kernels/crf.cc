// A CRF's likelihood on one core, with each row's gradient if there are results for it.
//
// (emissions [B, T, K], moves [K + 1, K], last [K + 1], tags [B, T], real [B, T])
//     -> likelihood [B], d_emissions [B, T, K], d_moves [B, K + 1, K], d_last [B, K + 1]

constexpr float NEVER = -1e30f;

static void run(const Call& call) {
  const Index B = call.size(0, 0), T = call.size(0, 1), K = call.size(0, 2), wide = round_up(K + 1, W);
  const bool differentiates = call.data(6);
  // For each step: the totals before it, and for each tag the largest score into it and the sum of their powers.
  const Zeros moves((K + 1) * wide), steps((T + 1) * 3 * wide), d_moves((K + 1) * wide), slopes(2 * wide);
  if (Memory::lacking) return;
  for (Index i = 0; i <= K; i++) copy(moves.items + i * wide, call.data(1) + i * K, K);
  const float* last = call.data(2);
  for (Index row = 0; row < B; row++) {
    const bool* real = call.data<bool>(4) + row * T;
    auto tag_at = [&](Index t) {
      const Index tag = call.data<int>(3)[row * T + t];
      return tag < 0 ? 0 : tag < K ? tag : K - 1;
    };
    float* totals = steps.items;
    for (Index i = 0; i <= K; i++) totals[i] = i < K ? NEVER : 0;
    double path = 0;
    Index before = K;
    for (Index t = 0; t < T; t++) {
      if (!real[t]) continue;
      const float* x = call.data(0) + (row * T + t) * K;
      float *largest = totals + wide, *sums = largest + wide, *after = sums + wide, shift = -__builtin_inff();
      for (Index j = 0; j < K; j += W) {
        Real most = ALL(-__builtin_inff()), sum = ZERO;
        for (Index i = 0; i <= K; i++) {
          const Real score = totals[i] + at(moves.items + i * wide + j);
          most = score > most ? score : most;
        }
        for (Index i = 0; i <= K; i++) sum += expf(totals[i] + at(moves.items + i * wide + j) - most);
        at(largest + j) = most, at(sums + j) = sum;
      }
      for (Index j = 0; j < K; j++) {
        after[j] = largest[j] + __builtin_logf(sums[j]) + x[j];
        shift = after[j] > shift ? after[j] : shift;
      }
      // The totals' rounding would otherwise grow with the length.
      for (Index j = 0; j <= K; j++) after[j] = j < K ? after[j] - shift : NEVER;
      path += (double)x[tag_at(t)] + moves.items[before * wide + tag_at(t)] - shift;
      totals = after, before = tag_at(t);
    }
    float most = -__builtin_inff(), sum = 0, *slope = slopes.items, *share = slope + wide;
    for (Index i = 0; i <= K; i++) most = totals[i] + last[i] > most ? totals[i] + last[i] : most;
    for (Index i = 0; i <= K; i++) sum += slope[i] = __builtin_expf(totals[i] + last[i] - most);
    call.data(5)[row] = path + last[before] - most - __builtin_logf(sum);
    if (!differentiates) continue;

    // Going back, `slope` is each tag's probability. A gradient is the path's count less that.
    for (Index i = 0; i <= K; i++) call.data(8)[row * (K + 1) + i] = (i == before) - (slope[i] /= sum);
    clear(d_moves.items, (K + 1) * wide);
    Index next = -1;
    for (Index t = T - 1; t >= 0; t--) {
      float* d_x = call.data(6) + (row * T + t) * K;
      clear(d_x, K);
      if (!real[t]) continue;
      totals -= 3 * wide;
      const float *largest = totals + wide, *sums = largest + wide;
      for (Index j = 0; j < K; j++) d_x[j] = (j == tag_at(t)) - slope[j], share[j] = slope[j] / sums[j];
      for (Index i = 0; i <= K; i++) {
        Real from = ZERO;
        for (Index j = 0; j < K; j += W) {
          const Real pair = at(share + j) * expf(totals[i] + at(moves.items + i * wide + j) - at(largest + j));
          from += pair, at(d_moves.items + i * wide + j) -= pair;
        }
        slope[i] = 0;
        EACH(w, W) slope[i] += from[w];
      }
      if (next >= 0) d_moves.items[tag_at(t) * wide + next] += 1;
      next = tag_at(t);
    }
    if (next >= 0) d_moves.items[K * wide + next] += 1;
    for (Index i = 0; i <= K; i++) copy(call.data(7) + (row * (K + 1) + i) * K, d_moves.items + i * wide, K);
  }
}

ENTRY(likelihood, run)
