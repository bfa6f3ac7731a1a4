// Working memory that a calling thread keeps, since fresh pages cost more than a small product.

#include <pthread.h>
#include <stdlib.h>

enum { DONE, OUT_OF_MEMORY };

#define CACHE_LINE 64

static pthread_key_t scratch_key;

__attribute__((constructor)) static void create_scratch_key(void) { pthread_key_create(&scratch_key, free); }

// Returns NULL if there is no memory. The block's first line holds its size.
static char *scratch_of(long bytes) {
    char *block = pthread_getspecific(scratch_key);
    if (!block || *(long *)block < bytes) {
        free(block);
        block = aligned_alloc(CACHE_LINE, CACHE_LINE + ROUND_UP(bytes, CACHE_LINE));
        pthread_setspecific(scratch_key, block);
        if (!block) return NULL;
        *(long *)block = bytes;
    }
    return block + CACHE_LINE;
}
