//! Independent judges of sampled rows.
