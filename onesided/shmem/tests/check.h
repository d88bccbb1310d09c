/* What the tests share. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "%s:%d: %s: failed: %s\n", __FILE__, __LINE__, __extension__ __func__, #condition); \
            exit(3);                                                                      \
        }                                                                                 \
    } while (0)

#define ME shmem_my_pe()
#define PES shmem_n_pes()
#define NEXT ((ME + 1) % PES)
#define PREVIOUS ((ME + PES - 1) % PES)

/* The standard's tables of types. */
#define BITWISE_TYPES(X) \
    X(uint, unsigned) X(ulong, unsigned long) X(ulonglong, unsigned long long) \
    X(int32, int32_t) X(int64, int64_t) X(uint32, uint32_t) X(uint64, uint64_t)
#define ATOMIC_TYPES(X) \
    BITWISE_TYPES(X) X(int, int) X(long, long) X(longlong, long long) X(size, size_t) X(ptrdiff, ptrdiff_t)
#define EXTENDED_TYPES(X) ATOMIC_TYPES(X) X(float, float) X(double, double)
#define STANDARD_TYPES(X) \
    EXTENDED_TYPES(X) X(longdouble, long double) X(char, char) X(schar, signed char) X(short, short) \
    X(uchar, unsigned char) X(ushort, unsigned short) X(int8, int8_t) X(int16, int16_t) \
    X(uint8, uint8_t) X(uint16, uint16_t)
