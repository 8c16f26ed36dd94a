//! The write-back kind.
