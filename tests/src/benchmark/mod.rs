//! Measurements of the real programs.
