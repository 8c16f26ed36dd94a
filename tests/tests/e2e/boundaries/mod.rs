//! What each side may and may not do to the other.
