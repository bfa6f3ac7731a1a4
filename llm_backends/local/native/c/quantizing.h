// Rounds a row of weights or of inputs to 8 bits, with one step size for the row.
//
// A few huge inputs would take all of a row's range. So both sides are first turned by a Hadamard
// matrix, which spreads those over their neighbours and only scales the product, by TURNED.

#define TURNED 32

// Without VNNI, pairs of products are summed in 16 bits, which 8-bit inputs would overflow.
#if defined __AVX512VNNI__ || defined __AVXVNNI__
#define INPUT_LEVELS 127
#else
#define INPUT_LEVELS 63
#endif
#define INPUT_ZERO (INPUT_LEVELS + 1)
#define WEIGHT_LEVELS 127

INLINE void turn(floats part[TURNED / LANES]) {
    UNROLLED for (int step = 1; step < LANES; step *= 2) {
        floats signs = where((lane & step) != 0, all(-1), all(1));
        UNROLLED for (int v = 0; v < TURNED / LANES; v++)
            part[v] = add_product(permuted(part[v], lane ^ step), part[v], signs);
    }
    UNROLLED for (int step = 1; step < TURNED / LANES; step *= 2)
        UNROLLED for (int v = 0; v < TURNED / LANES; v++) {
            if (v & step) continue;
            floats sum = part[v] + part[v + step];
            part[v + step] = part[v] - part[v + step];
            part[v] = sum;
        }
}

// Returns the step size, which is NaN if the row is not finite. It overwrites `row`.
static float quantize(float *row, long length, int levels, int zero, int8_t *bytes) {
    floats largest = all(1e-20f), poison = all(0);
    for (long start = 0; start < length; start += TURNED) {
        floats part[TURNED / LANES];
        UNROLLED for (int v = 0; v < TURNED / LANES; v++) part[v] = load(row + start + v * LANES);
        turn(part);
        UNROLLED for (int v = 0; v < TURNED / LANES; v++) {
            store(row + start + v * LANES, part[v]);
            largest = larger(largest, larger(part[v], -part[v]));
            poison += part[v] - part[v];
        }
    }
    float step = largest_of(largest) / levels, scale = 1 / step;
    for (long start = 0; start < length; start += LANES)
        store_bytes(bytes + start, rounded(load(row + start) * scale) + zero);
    return step + sum_of(poison);
}
