// Draws a token by Gumbel-max, from the numbers that `torch.rand` gives for the same seed on a CPU.
//
// Those come from the Mersenne Twister, MT19937. Here it runs in vectors, and only a token that might
// win has its logarithms taken.

#define STATE 624
#define LAG 397

INLINE uint32_t twisted(uint32_t one, uint32_t next, uint32_t far) {
    uint32_t joined = (one & 0x80000000u) | (next & 0x7fffffffu);
    return far ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0dfu);
}

static void draw_uniform(uint32_t state[STATE], float draws[STATE]) {
    for (int n = 0; n < STATE - LAG; n++) state[n] = twisted(state[n], state[n + 1], state[n + LAG]);
    for (int n = STATE - LAG; n < STATE - 1; n++) state[n] = twisted(state[n], state[n + 1], state[n + LAG - STATE]);
    state[STATE - 1] = twisted(state[STATE - 1], state[0], state[LAG - 1]);
    for (int n = 0; n < STATE; n++) {
        uint32_t bits = state[n] ^ state[n] >> 11;
        bits ^= bits << 7 & 0x9d2c5680u;
        bits ^= bits << 15 & 0xefc60000u;
        draws[n] = (int32_t)((bits ^ bits >> 18) & 0xffffff) * 0x1p-24f + 0x1p-25f;
    }
}

long sample(const float *logits, long length, float temperature, uint32_t seed) {
    uint32_t state[STATE] = {seed};
    for (int n = 1; n < STATE; n++) state[n] = 1812433253u * (state[n - 1] ^ state[n - 1] >> 30) + n;
    float draws[STATE], best = -INFINITY;
    long winner = 0;
    for (long start = 0; start < length; start += LANES) {
        const float *own = draws + start % STATE;
        if (own == draws) draw_uniform(state, draws);
        floats part = load_some(logits + start, length - start);
        // A token's exponential wait is at least its uniform draw.
        floats reach = where(part > -INFINITY, exponential((part - best) / temperature), all(0));
        if (!any_above(reach, load(own) * 0.99f)) continue;
        for (long n = 0; n < MIN(LANES, length - start); n++) {
            float noisy = part[n] - temperature * logf(-log1pf(-MIN(own[n], 1 - 0x1p-24f)));
            if (noisy > best) best = noisy, winner = start + n;
        }
    }
    return winner;
}
