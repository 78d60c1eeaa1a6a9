/* A library with private state, in two releases. Release 2 changes the state's layout and adds
 * tally_reset, much as zlib added inflateReset2. */
#include <stdlib.h>

struct tally {
#if RELEASE >= 2
    long resets;
#endif
    long total;
#if RELEASE < 2
    long spare;
#endif
};

struct tally *tally_new(void) { return calloc(1, sizeof(struct tally)); }
void tally_add(struct tally *tally, long amount) { tally->total += amount; }
long tally_total(const struct tally *tally) { return tally->total; }
void tally_free(struct tally *tally) { free(tally); }

#if RELEASE >= 2
void tally_reset(struct tally *tally) {
    tally->resets++;
    tally->total = 0;
}
#endif
