// A whole Llama-style decoder layer, so that Python is entered once for it.

typedef struct {
    const Matrix *matrices[4];  // queries with keys and values; outputs; gates with values; down
    const Around *arounds[4];
    const float *head_norms;  // for each query head and key head, or NULL
    float head_epsilon;
} Layer;

static void normalise(float *head, long size, const float *weights, float epsilon) {
    Around around = {.norm = weights, .epsilon = epsilon};
    float normalised[ROUND_UP(size, LANES)];
    prepare_row(head, size, size, &around, normalised);
    memcpy(head, normalised, 4 * size);
}

// Turns each half of a head against the other, by its position's angles.
static void rotate(float *head, long half, const float *cosines, const float *sines) {
    for (long at = 0, left = half; left > 0; at += LANES, left -= LANES) {
        floats a = load_some(head + at, left), b = load_some(head + half + at, left);
        store_some(head + at, a * load_some(cosines + at, left) - b * load_some(sines + at, left), left);
        store_some(head + half + at, b * load_some(cosines + half + at, left) + a * load_some(sines + half + at, left), left);
    }
}

// Adds to `hidden` in place. `cosines` may be NULL, and `work` has room for the results between products.
int run_layer(const Layer *layer, const Attention *a, float *hidden, const float *cosines, const float *sines,
              char *pool, float *work, long threads) {
    const Matrix *const *m = layer->matrices;
    const Around *const *around = layer->arounds;
    long rows = a->count, size = a->size;
    float *mixed = work + rows * m[0]->outputs;
    if (multiply(m[0], around[0], hidden, rows, work, threads)) return OUT_OF_MEMORY;
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < rows; row++)
        for (long n = 0; n < a->heads + a->key_heads; n++) {
            float *head = work + row * m[0]->outputs + n * size;
            if (layer->head_norms) normalise(head, size, layer->head_norms + n * size, layer->head_epsilon);
            if (cosines) rotate(head, size / 2, cosines + row * size, sines + row * size);
        }
    return attend(a, work, work + a->heads * size, pool, NULL, mixed, threads) ||
           multiply(m[1], around[1], mixed, rows, hidden, threads) ||
           multiply(m[2], around[2], hidden, rows, work, threads) ||
           multiply(m[3], around[3], work, rows, hidden, threads);
}
