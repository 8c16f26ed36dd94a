//! The readout kind.
