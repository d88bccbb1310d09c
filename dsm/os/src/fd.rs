//! Descriptors: inheriting, reading and writing them.
