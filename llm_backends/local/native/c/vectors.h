// Vectors as wide as the processor's, and the few operations that differ between processors.

#include <immintrin.h>
#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(n, step) (((n) + (step) - 1) / (step) * (step))

// A tile of sums is TILE_VECTORS wide, and must fit in the registers with its inputs.
#ifdef __AVX512F__
#define LANES 16
#define TILE_VECTORS 4
#define WIDE(name) _mm512_##name
#define LANE_NUMBERS {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
typedef __m512i raw;
#else
#define LANES 8
#define TILE_VECTORS 2
#define WIDE(name) _mm256_##name
#define LANE_NUMBERS {0, 1, 2, 3, 4, 5, 6, 7}
typedef __m256i raw;
#endif
#define TILE_WIDTH (LANES * TILE_VECTORS)

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
// A word is 32 bits: one float32, two bfloat16 or four int8.
typedef int32_t words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static const words lane = LANE_NUMBERS;

INLINE floats all(float value) { return WIDE(set1_ps)(value); }
INLINE floats load(const float *from) { return *(const floats *)from; }
INLINE void store(float *to, floats value) { *(floats *)to = value; }
INLINE floats larger(floats a, floats b) { return WIDE(max_ps)(a, b); }
INLINE floats add_product(floats sum, floats a, floats b) { return WIDE(fmadd_ps)(a, b, sum); }
INLINE words rounded(floats value) { return (words)WIDE(cvtps_epi32)(value); }
INLINE floats first_halves(words pairs) { return (floats)WIDE(slli_epi32)((raw)pairs, 16); }
INLINE floats second_halves(words pairs) { return (floats)(pairs & -65536); }

INLINE floats where(words condition, floats yes, floats no) {
    return (floats)((condition & (words)yes) | (~condition & (words)no));
}

// Not inlined, or every vector that might pass through here would be kept on the stack.
__attribute__((noinline, cold)) static words load_last(const void *from, long bytes) {
    words value = {0};
    if (bytes > 0) memcpy(&value, from, bytes);
    return value;
}

__attribute__((noinline, cold)) static void store_last(void *to, floats value, long bytes) {
    if (bytes > 0) memcpy(to, &value, bytes);
}

// Reads a vector, or as many bytes as are left and then zeros.
INLINE words load_bytes(const void *from, long left) {
    if (left >= (long)sizeof(words)) return *(const words *)from;
    return load_last(from, left);
}

INLINE floats load_some(const float *from, long left) { return (floats)load_bytes(from, 4 * left); }

INLINE void store_some(float *to, floats value, long left) {
    if (left >= LANES) store(to, value);
    else store_last(to, value, 4 * left);
}

INLINE floats widened(const void *halves) {
#ifdef __AVX512F__
    return first_halves((words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves)));
#else
    return first_halves((words)_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)));
#endif
}

// Reads from a row of `length` float32 or bfloat16 numbers, which zeros follow.
INLINE floats load_widened(const void *row, long start, long length, int is_half) {
    if (!is_half) return load_some((const float *)row + start, length - start);
    const uint16_t *from = (const uint16_t *)row + start;
    if (length - start >= LANES) return widened(from);
    words last = load_last(from, 2 * (length - start));
    return widened(&last);
}

#ifdef __AVX512F__
INLINE floats permuted(floats value, words from) { return _mm512_permutexvar_ps((raw)from, value); }
INLINE int any_above(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }

INLINE void store_bytes(int8_t *to, words value) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((raw)value));
}

INLINE void transpose(words square[LANES]) {
    UNROLLED for (int step = 1; step < LANES; step *= 2) {
        words low = lane + (((lane & step) != 0) & (LANES - step)), high = low + step;
        UNROLLED for (int row = 0; row < LANES; row++) {
            if (row & step) continue;
            raw a = (raw)square[row], b = (raw)square[row + step];
            square[row] = (words)_mm512_permutex2var_epi32(a, (raw)low, b);
            square[row + step] = (words)_mm512_permutex2var_epi32(a, (raw)high, b);
        }
    }
}
#else
INLINE floats permuted(floats value, words from) { return _mm256_permutevar8x32_ps(value, (raw)from); }
INLINE int any_above(floats a, floats b) { return _mm256_movemask_ps((floats)(a > b)); }

INLINE void store_bytes(int8_t *to, words value) {
    words low = value & 255;
    __m128i narrow = _mm_packs_epi32(_mm256_castsi256_si128((raw)low), _mm256_extracti128_si256((raw)low, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packus_epi16(narrow, narrow));
}

INLINE void transpose(words square[LANES]) {
    raw twos[LANES], fours[LANES];
    UNROLLED for (int row = 0; row < LANES; row += 2) {
        twos[row] = _mm256_unpacklo_epi32((raw)square[row], (raw)square[row + 1]);
        twos[row + 1] = _mm256_unpackhi_epi32((raw)square[row], (raw)square[row + 1]);
    }
    UNROLLED for (int row = 0; row < LANES; row += 2) {
        int from = (row & 4) + (row & 2) / 2;
        fours[row] = _mm256_unpacklo_epi64(twos[from], twos[from + 2]);
        fours[row + 1] = _mm256_unpackhi_epi64(twos[from], twos[from + 2]);
    }
    UNROLLED for (int row = 0; row < 4; row++) {
        square[row] = (words)_mm256_permute2x128_si256(fours[row], fours[row + 4], 0x20);
        square[row + 4] = (words)_mm256_permute2x128_si256(fours[row], fours[row + 4], 0x31);
    }
}
#endif

// Adds to each sum the products of a word's four unsigned inputs and four signed weights.
INLINE words add_byte_products(words sums, words inputs, words weights) {
#if defined __AVX512VNNI__
    return (words)_mm512_dpbusd_epi32((raw)sums, (raw)inputs, (raw)weights);
#elif defined __AVXVNNI__
    return (words)_mm256_dpbusd_avx_epi32((raw)sums, (raw)inputs, (raw)weights);
#else
    raw pairs = _mm256_maddubs_epi16((raw)inputs, (raw)weights);
    return sums + (words)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#endif
}

INLINE float sum_of(floats value) {
    UNROLLED for (int step = LANES / 2; step; step /= 2) value += permuted(value, lane ^ step);
    return value[0];
}

INLINE float largest_of(floats value) {
    UNROLLED for (int step = LANES / 2; step; step /= 2) value = larger(value, permuted(value, lane ^ step));
    return value[0];
}

// e to the x, within 2e-7 of itself. It is 0 below -64, so that no product is subnormal, stays finite above 88, and keeps a NaN.
INLINE floats exponential(floats x) {
    floats kept = WIDE(min_ps)(all(88), larger(all(-64), x));
    words power = rounded(kept * 1.44269504f);
    floats whole = __builtin_convertvector(power, floats);
    // The logarithm of 2 is in two parts, the first so short that its product is exact.
    floats rest = add_product(add_product(kept, whole, all(-0.693359375f)), whole, all(2.12194440e-4f));
    static const float series[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
    floats sum = all(1.f / 5040);
    UNROLLED for (int term = 0; term < 7; term++) sum = add_product(all(series[term]), sum, rest);
    return where(x < -64, all(0), sum * (floats)WIDE(slli_epi32)((raw)(power + 127), 23));
}
