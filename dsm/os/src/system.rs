//! The host, the user and their limits.
