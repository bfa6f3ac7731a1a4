// Lays a matrix out in panels, in the order in which a product reads it.
//
// A panel has TILE_WIDTH outputs: first one word of each, then the next word of each.

typedef struct {
    long outputs, inputs, is_int8;
    const void *stored;  // [outputs, inputs]
    long is_stored_half;
    words *panels;     // NULL if each product is to pack its own
    float *steps;      // int8: each output's step size
    int32_t *offsets;  // int8: each output's product with inputs of zero
} Matrix;

INLINE long padded_inputs(const Matrix *m) { return ROUND_UP(m->inputs, 4 * LANES); }
INLINE long depth_of(const Matrix *m) { return padded_inputs(m) / (m->is_int8 ? 4 : 2); }
INLINE long panel_count(const Matrix *m) { return ROUND_UP(m->outputs, TILE_WIDTH) / TILE_WIDTH; }
INLINE long panel_vectors(const Matrix *m) { return depth_of(m) * TILE_VECTORS; }

long packed_bytes(const Matrix *m) { return panel_count(m) * panel_vectors(m) * sizeof(words); }

static void fill_panel(words *panel, long depth, const char *rows, long row_count, long row_bytes) {
    for (long v = 0; v < TILE_VECTORS; v++)
        for (long start = 0; start < depth; start += LANES) {
            words square[LANES];
            UNROLLED for (long row = v * LANES, n = 0; n < LANES; n++)
                square[n] = load_bytes(rows + (row + n) * row_bytes + 4 * start,
                                       row + n < row_count ? row_bytes - 4 * start : 0);
            transpose(square);
            UNROLLED for (int n = 0; n < LANES; n++) panel[(start + n) * TILE_VECTORS + v] = square[n];
        }
}

static void pack_halves(const Matrix *m, long first, words *panel) {
    const char *rows = (const char *)m->stored + 2 * first * m->inputs;
    fill_panel(panel, depth_of(m), rows, m->outputs - first, 2 * m->inputs);
}

static void pack_bytes(const Matrix *m, long first, words *panel, float *scratch) {
    long length = padded_inputs(m), count = MIN(TILE_WIDTH, m->outputs - first);
    int8_t *bytes = (int8_t *)(scratch + length);
    for (long n = 0; n < count; n++) {
        const char *row = (const char *)m->stored + (first + n) * m->inputs * (m->is_stored_half ? 2 : 4);
        for (long start = 0; start < length; start += LANES)
            store(scratch + start, load_widened(row, start, m->inputs, m->is_stored_half));
        m->steps[first + n] = quantize(scratch, length, WEIGHT_LEVELS, 0, bytes + n * length) / TURNED;
    }
    fill_panel(panel, depth_of(m), (const char *)bytes, count, length);
    words zeros = (words)WIDE(set1_epi8)((char)INPUT_ZERO), offsets[TILE_VECTORS] = {{0}};
    for (long word = 0; word < depth_of(m); word++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            offsets[v] = add_byte_products(offsets[v], zeros, panel[word * TILE_VECTORS + v]);
    memcpy(m->offsets + first, offsets, 4 * count);
}

int pack(const Matrix *m, long threads) {
    long each = padded_inputs(m) * (4 + TILE_WIDTH);
    char *scratch = scratch_of(threads * each);
    if (!scratch) return OUT_OF_MEMORY;
#pragma omp parallel for num_threads(threads)
    for (long n = 0; n < panel_count(m); n++) {
        words *panel = m->panels + n * panel_vectors(m);
        if (m->is_int8) pack_bytes(m, n * TILE_WIDTH, panel, (float *)(scratch + omp_get_thread_num() * each));
        else pack_halves(m, n * TILE_WIDTH, panel);
    }
    return DONE;
}
