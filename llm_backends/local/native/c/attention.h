// Attention that reads the cache's slots where they lie.
//
// A task is a few neighbouring rows and one key head. It goes through their positions in blocks, with a
// running softmax. Rows whose paths agree on a block load it once. Blocks start at fixed positions, so
// a row's result does not depend on the other rows.

#define BLOCK 64
#define TASK_ROWS 16
#define TILE_QUERIES 4

// A row of the pass, which sees the slots of `path` from position `first` up to `end`.
typedef struct {
    int64_t row, path, first, end;
} View;

typedef struct {
    long count;
    const View *views;         // in the order of their paths
    const int32_t *slots;      // all paths, end to end
    const int64_t *new_slots;  // by row
    long heads, key_heads, size;
    long query_stride, pair_stride;  // between rows
    long is_half;                    // the pool is in bfloat16
    float scale, softcap;
} Attention;

typedef struct {
    long width;  // the head size, padded
    float *keys, *values, *queries, *sums, *tops, *totals;
    const View **views;  // by query
} Work;

INLINE long head_bytes(const Attention *a) { return a->size * (a->is_half ? 2 : 4); }

// Keys become columns, so that a vector has one number of several keys.
INLINE void load_sized(const int is_half, const long size, long key_heads, const char *head, const int32_t *slots,
                       long count, Work w) {
    long bytes = size * (is_half ? 2 : 4), to_value = key_heads * bytes, slot_bytes = 2 * to_value;
    for (long first = 0; first < count; first += LANES) {
        const char *keys[LANES];
        UNROLLED for (int n = 0; n < LANES; n++) keys[n] = head + slots[MIN(first + n, count - 1)] * slot_bytes;
        for (long word = 0; 4 * word < bytes; word += LANES) {
            words square[LANES];
            UNROLLED for (int n = 0; n < LANES; n++) square[n] = load_bytes(keys[n] + 4 * word, bytes - 4 * word);
            transpose(square);
            float *to = w.keys + (is_half ? 2 : 1) * word * BLOCK + first;
            UNROLLED for (int n = 0; n < LANES; n++) {
                if (!is_half) store(to + n * BLOCK, (floats)square[n]);
                if (is_half) store(to + 2 * n * BLOCK, first_halves(square[n]));
                if (is_half) store(to + (2 * n + 1) * BLOCK, second_halves(square[n]));
            }
        }
    }
    for (long n = 0, width = ROUND_UP(size, TILE_WIDTH); n < count; n++) {
        const char *value = head + slots[n] * slot_bytes + to_value;
        float *to = w.values + n * width;
        for (long start = 0; start < width; start += LANES) store(to + start, load_widened(value, start, size, is_half));
    }
}

// The usual head sizes are constants, which unrolls their loops.
__attribute__((noinline)) static void load_block(const Attention *a, const char *head, const int32_t *slots, long count, const Work *w) {
#define LOAD(is_half, size) load_sized(is_half, size, a->key_heads, head, slots, count, *w)
    if (a->size == 64) a->is_half ? LOAD(1, 64) : LOAD(0, 64);
    else if (a->size == 128) a->is_half ? LOAD(1, 128) : LOAD(0, 128);
    else a->is_half ? LOAD(1, a->size) : LOAD(0, a->size);
}

// The next block to be loaded. Its slots are scattered, so the processor would not foresee them.
typedef struct {
    const char *head;
    const int32_t *slots;
    long count, bytes, to_value;
} Coming;

INLINE void fetch_slot(const Coming *coming, long n, int is_value) {
    const char *at = coming->head + (2L * coming->slots[n] + is_value) * coming->to_value;
    for (long line = 0; line < coming->bytes; line += CACHE_LINE) __builtin_prefetch(at + line, 0, 2);
}

INLINE void add_outer_product(const int queries, floats tile[][TILE_VECTORS], const float *left, long stride, const float *right) {
    UNROLLED for (int q = 0; q < queries; q++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            tile[q][v] = add_product(tile[q][v], all(left[q * stride]), load(right + v * LANES));
}

// sums[q] = sums[q] × kept[q] + left[q] · right, where NULL keeps nothing. `right` is [depth, width].
INLINE void small_product(const int queries, const float *left, long left_stride, const float *right, long depth,
                          long width, const float *kept, float *sums, const Coming *coming) {
    for (long column = 0; column < width; column += TILE_WIDTH) {
        floats tile[TILE_QUERIES][TILE_VECTORS];
        UNROLLED for (int q = 0; q < queries; q++)
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
                tile[q][v] = all(0);
                if (kept) tile[q][v] = load(sums + q * width + column + v * LANES) * kept[q];
            }
        long k = 0;
        for (long fetching = column ? 0 : MIN(depth, coming->count); k < fetching; k++) {
            fetch_slot(coming, k, kept != NULL);
            add_outer_product(queries, tile, left + k, left_stride, right + k * width + column);
        }
        for (; k < depth; k++) add_outer_product(queries, tile, left + k, left_stride, right + k * width + column);
        UNROLLED for (int q = 0; q < queries; q++)
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) store(sums + q * width + column + v * LANES, tile[q][v]);
    }
}

INLINE void cap(float *scores, long count, float softcap) {
    for (long start = 0; start < count; start += LANES)
        store(scores + start, softcap * (1 - 2 / (exponential(load(scores + start) * (2 / softcap)) + 1)));
}

INLINE void hide(float *scores, const View *view, long start) {
    int first = view->first - start, end = view->end - start;
    if (first <= 0 && end >= BLOCK) return;
    UNROLLED for (int at = 0; at < BLOCK; at += LANES) {
        floats seen = where(lane + at < end, load(scores + at), all(-INFINITY));
        store(scores + at, where(lane + at < first, all(-INFINITY), seen));
    }
}

// Turns scores into weights, and says in `kept` by how much each query's earlier weights shrink.
INLINE void weigh(const int queries, float *scores, float *tops, float *totals, float *kept) {
    floats falls = all(0);
    float new_tops[TILE_QUERIES];
    UNROLLED for (int q = 0; q < queries; q++) {
        floats largest = all(tops[q]);
        UNROLLED for (int at = 0; at < BLOCK; at += LANES) largest = larger(largest, load(scores + q * BLOCK + at));
        new_tops[q] = largest_of(largest);
        falls = where(lane == q, all(tops[q] - new_tops[q]), falls);
        tops[q] = new_tops[q];
    }
    store(kept, exponential(falls));
    UNROLLED for (int q = 0; q < queries; q++) {
        floats total = load(totals + q * LANES) * kept[q];
        UNROLLED for (int at = 0; at < BLOCK; at += LANES) {
            floats weights = exponential(load(scores + q * BLOCK + at) - new_tops[q]);
            store(scores + q * BLOCK + at, weights);
            total += weights;
        }
        store(totals + q * LANES, total);
    }
}

INLINE void attend_tile(const int queries, const Attention *a, long query, long start, long count,
                        const Work *w, const Coming *coming) {
    float scores[TILE_QUERIES * BLOCK] __attribute__((aligned(CACHE_LINE))), kept[LANES];
    small_product(queries, w->queries + query * w->width, w->width, w->keys, a->size, BLOCK, NULL, scores, coming);
    if (a->softcap) cap(scores, queries * BLOCK, a->softcap);
    for (int q = 0; q < queries; q++) hide(scores + q * BLOCK, w->views[query + q], start);
    weigh(queries, scores, w->tops + query, w->totals + query * LANES, kept);
    small_product(queries, scores, BLOCK, w->values, count, w->width, kept, w->sums + query * w->width, coming);
}

INLINE int sees(const View *view, long start) { return view->end > start && view->first < start + BLOCK; }

// Paths that have parted never meet again, so one slot tells whether they agree up to it.
INLINE int agree(const Attention *a, const View *one, const View *other, long start) {
    long last = MIN(start + BLOCK, MIN(one->end, other->end)) - 1;
    return a->slots[one->path + last] == a->slots[other->path + last];
}

static void attend_block(const Attention *a, const View *views, long rows, const char *head, long start, const Work *w) {
    long repeats = a->heads / a->key_heads;
    for (long row = 0, next; row < rows; row = next) {
        const View *longest = views + row;
        next = row + 1;
        if (!sees(longest, start)) continue;
        for (; next < rows && sees(views + next, start) && agree(a, longest, views + next, start); next++)
            if (views[next].end > longest->end) longest = views + next;
        long count = MIN(BLOCK, longest->end - start);
        load_block(a, head, a->slots + longest->path + start, count, w);
        const View *after = views + next % rows;
        long from = next < rows ? start : start + BLOCK;
        Coming coming = {head, a->slots + after->path + from, after->end - from, head_bytes(a), a->key_heads * head_bytes(a)};
        coming.count = MIN(coming.count, BLOCK);
        for (long query = row * repeats; query < next * repeats; query += TILE_QUERIES, coming.count = 0) {
            switch (next * repeats - query) {
                case 1: attend_tile(1, a, query, start, count, w, &coming); break;
                case 2: attend_tile(2, a, query, start, count, w, &coming); break;
                case 3: attend_tile(3, a, query, start, count, w, &coming); break;
                default: attend_tile(TILE_QUERIES, a, query, start, count, w, &coming);
            }
        }
    }
}

static void attend_task(const Attention *a, const View *views, long rows, long key_head, const float *queries,
                        const char *pool, const float *sinks, float *outputs, const Work *w) {
    long repeats = a->heads / a->key_heads, first = views->first, end = 0;
    for (long query = 0; query < rows * repeats; query++) {
        const View *view = w->views[query] = views + query / repeats;
        long head = key_head * repeats + query % repeats;
        const float *from = queries + view->row * a->query_stride + head * a->size;
        for (long start = 0; start < w->width; start += LANES) {
            store(w->queries + query * w->width + start, load_some(from + start, a->size - start) * a->scale);
            store(w->sums + query * w->width + start, all(0));
        }
        w->tops[query] = sinks ? sinks[head] : -INFINITY;
        store(w->totals + query * LANES, (floats){sinks ? 1 : 0});
        first = MIN(first, view->first), end = MAX(end, view->end);
    }
    for (long start = first / BLOCK * BLOCK; start < end; start += BLOCK)
        attend_block(a, views, rows, pool + key_head * head_bytes(a), start, w);
    for (long query = 0; query < rows * repeats; query++) {
        float *to = outputs + (views[query / repeats].row * a->heads + key_head * repeats + query % repeats) * a->size;
        float share = 1 / sum_of(load(w->totals + query * LANES));
        for (long start = 0; start < a->size; start += LANES)
            store_some(to + start, load(w->sums + query * w->width + start) * share, a->size - start);
    }
}

static void store_pair(const Attention *a, const float *pair, char *slot) {
    long count = 2 * a->key_heads * a->size;
    if (!a->is_half) memcpy(slot, pair, 4 * count);
    else
        for (long n = 0; n < count; n++) {
            uint32_t bits;
            memcpy(&bits, pair + n, 4);
            ((uint16_t *)slot)[n] = isnan(pair[n]) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to even
        }
}

double seconds_attending;

// Stores each row's key and value first, since another row of the pass may see them.
int attend(const Attention *a, const float *queries, const float *pairs, char *pool, const float *sinks, float *outputs, long threads) {
    long width = ROUND_UP(a->size, TILE_WIDTH), most = TASK_ROWS * a->heads / a->key_heads;
    long each = 2 * (BLOCK + most) * width + most * (LANES + 1);
    float *scratch = (float *)scratch_of(4 * threads * each);
    if (!scratch) return OUT_OF_MEMORY;
    long groups = MAX((a->count + TASK_ROWS - 1) / TASK_ROWS, MIN(a->count, threads / a->key_heads));
    double began = omp_get_wtime();
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (long row = 0; row < a->count; row++)
            store_pair(a, pairs + row * a->pair_stride, pool + a->new_slots[row] * 2 * a->key_heads * head_bytes(a));
        const View *views[most];
        Work w = {width, scratch + omp_get_thread_num() * each, .views = views};
        w.values = w.keys + BLOCK * width, w.queries = w.values + BLOCK * width;
        w.sums = w.queries + most * width, w.totals = w.sums + most * width, w.tops = w.totals + most * LANES;
#pragma omp for schedule(dynamic) nowait
        for (long task = 0; task < groups * a->key_heads; task++) {
            long group = task / a->key_heads, first = a->count * group / groups;
            long rows = a->count * (group + 1) / groups - first;
            attend_task(a, a->views + first, rows, task % a->key_heads, queries, pool, sinks, outputs, &w);
        }
    }
#pragma omp atomic
    seconds_attending += omp_get_wtime() - began;
    return DONE;
}
