//! Libraries that are loaded at run time.
