//! Flag changes, installs and restarts.
