//! The coordinator and its command line.

pub mod channels;
pub mod judges;
pub mod vault;
