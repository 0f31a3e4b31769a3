//! Makes an unmodified program a quorate instance.
