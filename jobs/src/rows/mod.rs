//! Rows from CSV, JSON Lines or SQL.
