// Multiplies rows of float32 by a matrix: in int8, or exactly by weights that are stored in bfloat16.
//
// Each output is summed in one order, so a row's result does not depend on the other rows.

#if defined __AVX512F__ || defined __AVXVNNI__
#define BYTE_TILE_ROWS 6
#else
#define BYTE_TILE_ROWS 4
#endif
#define FLOAT_TILE_ROWS 6
// Rows are taken in blocks of about this size, which stay in a core's own cache.
#define BLOCK_BYTES (384 * 1024)

// What comes before and after a product, and would otherwise be a pass over memory of its own.
typedef struct {
    const float *norm;  // the weights of an RMS normalisation of the inputs, or NULL
    float epsilon;
    long is_gated;      // a row has gates and then values, and the inputs are SiLU(gate) × value
    const float *bias;  // or NULL
    float scale;        // of the outputs, bias included
    long adds;          // the outputs are added to what is there
} Around;

typedef struct {
    const Matrix *matrix;
    const Around *around;
    const char *inputs;  // prepared rows
    const float *steps;
    float *outputs;
} Block;

static void prepare_row(const float *row, long inputs, long length, const Around *around, float *to) {
    floats squares = all(0);
    for (long start = 0; start < length; start += LANES) {
        floats value = load_some(row + start, inputs - start);
        if (around->is_gated)
            value = value / (1 + exponential(-value)) * load_some(row + inputs + start, inputs - start);
        squares = add_product(squares, value, value);
        store(to + start, value);
    }
    if (!around->norm) return;
    float scale = 1 / sqrtf(sum_of(squares) / inputs + around->epsilon);
    for (long start = 0; start < inputs; start += LANES)
        store(to + start, load(to + start) * scale * load_some(around->norm + start, inputs - start));
}

INLINE void finish(const Block *block, long row, long column, floats value) {
    const Around *around = block->around;
    long left = block->matrix->outputs - column;
    float *to = block->outputs + row * block->matrix->outputs + column;
    if (around->bias) value += load_some(around->bias + column, left);
    value *= around->scale;
    if (around->adds) value += load_some(to, left);
    store_some(to, value, left);
}

// Each tile fetches its share of the next panel, so that memory and arithmetic overlap.
INLINE const char *fetch(const char *ahead, long stride) {
    UNROLLED for (int n = 0; n < TILE_WIDTH * 4 / CACHE_LINE; n++, ahead += stride) __builtin_prefetch(ahead, 0, 2);
    return ahead;
}

INLINE void byte_tile(const int rows, const Block *block, long row, long column, const words *panel,
                      const char *ahead, long stride) {
    const Matrix *m = block->matrix;
    long depth = depth_of(m);
    const int32_t *inputs = (const int32_t *)block->inputs + row * depth;
    words sums[BYTE_TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = (words){0};
    for (long word = 0; word < depth; word++, panel += TILE_VECTORS) {
        ahead = fetch(ahead, stride);
        UNROLLED for (int r = 0; r < rows; r++) {
            words input = (words)WIDE(set1_epi32)(inputs[r * depth + word]);
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = add_byte_products(sums[r][v], input, panel[v]);
        }
    }
    words kept[BYTE_TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) kept[r][v] = sums[r][v];
    for (long v = 0, at = column; v < TILE_VECTORS; v++, at += LANES) {
        words offsets = load_bytes(m->offsets + at, 4 * (m->outputs - at));
        floats steps = load_some(m->steps + at, m->outputs - at);
        for (int r = 0; r < rows; r++)
            finish(block, row + r, at, __builtin_convertvector(kept[r][v] - offsets, floats) * steps * block->steps[row + r]);
    }
}

INLINE void float_tile(const int rows, const Block *block, long row, long column, const words *panel,
                       const char *ahead, long stride) {
    long depth = depth_of(block->matrix);
    const float *inputs = (const float *)block->inputs + row * 2 * depth;
    floats sums[FLOAT_TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = all(0);
    for (long word = 0; word < depth; word++, panel += TILE_VECTORS) {
        ahead = fetch(ahead, stride);
        UNROLLED for (int half = 0; half < 2; half++) {
            floats weights[TILE_VECTORS];
            __asm__("" : "+r"(panel));  // reads the words again, since no register is free to keep them
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
                weights[v] = half ? second_halves(panel[v]) : first_halves(panel[v]);
            UNROLLED for (int r = 0; r < rows; r++) {
                floats input = all(inputs[2 * (r * depth + word) + half]);
                UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = add_product(sums[r][v], input, weights[v]);
            }
        }
    }
    floats kept[FLOAT_TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) kept[r][v] = sums[r][v];
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < TILE_VECTORS; v++) finish(block, row + r, column + v * LANES, kept[r][v]);
}

// A tile's sums stay in registers only if its height is a constant.
#define TILE_OF(rows)                                                                                     \
    static void tile_of_##rows(const Block *block, long row, long column, const words *panel,             \
                               const char *ahead, long stride) {                                          \
        if (!block->matrix->is_int8) float_tile(rows, block, row, column, panel, ahead, stride);          \
        else if (rows <= BYTE_TILE_ROWS) byte_tile(rows, block, row, column, panel, ahead, stride);       \
    }
TILE_OF(1) TILE_OF(2) TILE_OF(3) TILE_OF(4) TILE_OF(5) TILE_OF(6)

static void multiply_panel(const Block *block, long rows, long column, const words *panel) {
    static __typeof__(tile_of_1) *const tiles[] = {NULL, tile_of_1, tile_of_2, tile_of_3, tile_of_4, tile_of_5, tile_of_6};
    long most = block->matrix->is_int8 ? BYTE_TILE_ROWS : FLOAT_TILE_ROWS, count = (rows + most - 1) / most;
    long bytes = panel_vectors(block->matrix) * sizeof(words), stride = (CACHE_LINE + count - 1) / count;
    for (long n = 0; n < count; n++) {
        long row = rows * n / count, height = rows * (n + 1) / count - row;
        tiles[height](block, row, column, panel, (const char *)panel + bytes + bytes * n / count, stride);
    }
}

int multiply(const Matrix *m, const Around *around, const float *inputs, long rows, float *outputs, long threads) {
    if (!rows) return DONE;
    long length = padded_inputs(m), row_bytes = length * (m->is_int8 ? 1 : 4);
    long block_count = rows / MAX(48, BLOCK_BYTES / row_bytes) + 1, most = rows / block_count + 1;
    long each = m->panels ? 4 * length : panel_vectors(m) * (long)sizeof(words);
    char *scratch = scratch_of(threads * each + most * (row_bytes + 4));
    if (!scratch) return OUT_OF_MEMORY;
    char *prepared = scratch + threads * each;
    float *steps = (float *)(prepared + most * row_bytes);
#pragma omp parallel num_threads(threads)
    for (long b = 0; b < block_count; b++) {
        long first = rows * b / block_count, count = rows * (b + 1) / block_count - first;
        void *own = scratch + omp_get_thread_num() * each;
#pragma omp for
        for (long r = 0; r < count; r++) {
            const float *row = inputs + (first + r) * m->inputs * (around->is_gated ? 2 : 1);
            void *to = prepared + r * row_bytes;
            prepare_row(row, m->inputs, length, around, m->is_int8 ? own : to);
            if (m->is_int8) steps[r] = quantize(own, length, INPUT_LEVELS, INPUT_ZERO, to);
        }
        Block block = {m, around, prepared, steps, outputs + first * m->outputs};
#pragma omp for
        for (long n = 0; n < panel_count(m); n++) {
            if (!m->panels) pack_halves(m, n * TILE_WIDTH, own);
            multiply_panel(&block, count, n * TILE_WIDTH, m->panels ? m->panels + n * panel_vectors(m) : own);
        }
    }
    return DONE;
}
