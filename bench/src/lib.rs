//! Load, fault injection and an independent checker for the quorate binary.
