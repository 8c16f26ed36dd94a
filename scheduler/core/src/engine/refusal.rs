//! How the engine says no.

/// A request that was turned down before anything was changed.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The caller's mistake.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// It is well-formed, but cannot be done as things stand.
    #[error("{0}")]
    NotNow(String),
}

impl Refusal {
    pub fn no_such_run(id: &str) -> Self {
        Self::NotFound(format!("there is no run {id:?}; `lantern runs` lists them"))
    }
}
