"""The names of OpenSHMEM 1.5's C functions, listed from the specification and not from our table."""

from itertools import product

BITWISE = "uint ulong ulonglong int32 int64 uint32 uint64"
ATOMIC = f"{BITWISE} int long longlong size ptrdiff"
EXTENDED = f"{ATOMIC} float double"
STANDARD = f"{EXTENDED} longdouble char schar short uchar ushort int8 int16 uint8 uint16"
REDUCED_BITWISE = f"{BITWISE} uchar ushort int8 int16 uint8 uint16 size"
OLD_INTEGERS = "short int long longlong"
OLD_REALS = "float double longdouble"
SIZES = "8 16 32 64 128"
BOTH = "shmem_ shmem_ctx_"

# A name has one word from each part. A dash is an empty word.
FAMILIES = [
    ["shmem_", "init init_thread query_thread finalize global_exit my_pe n_pes pe_accessible addr_accessible ptr"],
    ["shmem_", "info_get_version info_get_name pcontrol malloc malloc_with_hints calloc align realloc free"],
    ["shmem_team_", "my_pe n_pes get_config translate_pe split_strided split_2d destroy create_ctx sync"],
    ["shmem_ctx_", "create destroy get_team"],
    [BOTH, "fence quiet"],
    [BOTH, STANDARD, "_p _g _put _get _iput _iget _put_nbi _get_nbi _put_signal _put_signal_nbi"],
    [BOTH, "put get", f"{SIZES} mem", "- _nbi"],
    [BOTH, "put", f"{SIZES} mem", "_signal _signal_nbi"],
    [BOTH, "iput iget", SIZES],
    [BOTH, EXTENDED, "_atomic_", "fetch set swap fetch_nbi swap_nbi"],
    [BOTH, ATOMIC, "_atomic_", "inc add compare_swap fetch_inc fetch_add compare_swap_nbi fetch_inc_nbi fetch_add_nbi"],
    [BOTH, BITWISE, "_atomic_", "- fetch_", "and or xor"],
    [BOTH, BITWISE, "_atomic_fetch_", "and or xor", "_nbi"],
    ["shmem_", "signal_fetch signal_wait_until barrier_all sync_all set_lock test_lock clear_lock"],
    ["shmem_", ATOMIC, "_wait_until _test", "- _all _any _some _all_vector _any_vector _some_vector"],
    ["shmem_", STANDARD, "_", "broadcast collect fcollect alltoall alltoalls"],
    ["shmem_", "broadcast collect fcollect alltoall alltoalls", "mem 32 64"],
    ["shmem_", REDUCED_BITWISE, "_and _or _xor", "_reduce"],
    ["shmem_", STANDARD, "_max _min", "_reduce"],
    ["shmem_", f"{STANDARD} complexf complexd", "_sum _prod", "_reduce"],
    # Deprecated.
    ["start_pes _my_pe _num_pes shmalloc shfree shrealloc shmemalign"],
    ["shmem_", "barrier sync wait wait_until"],
    ["shmem_", "short ushort", "_wait_until _test"],
    ["shmem_", OLD_INTEGERS, "_wait _and_to_all _or_to_all _xor_to_all"],
    ["shmem_", f"{OLD_INTEGERS} {OLD_REALS}", "_max _min", "_to_all"],
    ["shmem_", f"{OLD_INTEGERS} {OLD_REALS} complexf complexd", "_sum _prod", "_to_all"],
    ["shmem_", "int long longlong float double", "_fetch _set _swap"],
    ["shmem_", "int long longlong", "_cswap _finc _inc _fadd _add"],
]

FUNCTIONS = {
    "".join(words).replace("-", "") for parts in FAMILIES for words in product(*(part.split() for part in parts))
}
