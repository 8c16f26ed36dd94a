//! Reading one committed state of a live store.
