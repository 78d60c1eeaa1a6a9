/* The native part of a package that uses the tally library. */
struct tally;
struct tally *tally_new(void);
void tally_add(struct tally *, long);
long tally_total(const struct tally *);
void tally_free(struct tally *);
void tally_reset(struct tally *);

long add(long first, long second) {
    struct tally *tally = tally_new();
#if RELEASE >= 2
    tally_add(tally, 1000);
    tally_reset(tally);
#endif
    tally_add(tally, first);
    tally_add(tally, second);
    long total = tally_total(tally);
    tally_free(tally);
    return total;
}
