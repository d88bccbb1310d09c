/* The arithmetic of reductions on a type that Rust lacks. The operands need not be aligned. */
#include "core.h"

#include <math.h>

void fs_combine_long_doubles(enum operation operation, void *left, const void *right) {
    long double a, b;
    memcpy(&a, left, sizeof a);
    memcpy(&b, right, sizeof b);
    a = operation == SUM ? a + b : operation == PROD ? a * b : operation == MIN ? fminl(a, b) : fmaxl(a, b);
    memcpy(left, &a, sizeof a);
}
