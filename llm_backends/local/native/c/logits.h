// Finds each row's likeliest tokens and its softmax's denominator, without writing a row of probabilities.

// Keeps `ids` sorted, and of equal logits the earlier token first.
INLINE void insert(const float *logits, int64_t *ids, long place, long id) {
    for (; place && logits[id] > logits[ids[place - 1]]; place--) ids[place] = ids[place - 1];
    ids[place] = id;
}

static void find_likeliest(const float *logits, long length, long count, int64_t *ids) {
    for (long id = 0; id < count; id++) insert(logits, ids, id, id);
    floats least = all(logits[ids[count - 1]]);
    for (long start = count; start < length; start += LANES) {
        if (!any_above(load_some(logits + start, length - start), least) && start + LANES <= length) continue;
        for (long id = start; id < MIN(length, start + LANES); id++)
            if (logits[id] > logits[ids[count - 1]]) insert(logits, ids, count - 1, id);
        least = all(logits[ids[count - 1]]);
    }
}

static float total_of(const float *logits, long length, float top) {
    double total = 0;
    // In pieces, since one float32 sum would lose the many small terms behind a large one.
    for (long piece = 0; piece < length; piece += 32 * LANES) {
        floats sums = all(0);
        for (long start = piece; start < MIN(length, piece + 32 * LANES); start += LANES) {
            floats terms = exponential(load_some(logits + start, length - start) - top);
            sums += start + LANES <= length ? terms : where(lane < (int)(length - start), terms, all(0));
        }
        total += sum_of(sums);
    }
    return total;
}

// A token's probability is exp(its logit less the likeliest's) ÷ its row's total.
int rank(const float *logits, long rows, long length, long count, int64_t *ids, float *totals, long threads) {
#pragma omp parallel for num_threads(threads)
    for (long row = 0; row < rows; row++) {
        const float *own = logits + row * length;
        find_likeliest(own, length, count, ids + row * count);
        totals[row] = total_of(own, length, own[ids[row * count]]);
    }
    return DONE;
}
