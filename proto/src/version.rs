//! The protocol's version, and what to say when two sides differ.

/// Rises only when an older peer could misread a message. Added fields do not raise it.
pub const PROTOCOL: u32 = 1;

/// On the coordinator: refuses a caller that speaks another version, and says which side to upgrade.
pub fn check(theirs: u32, caller: &str) -> Result<(), tonic::Status> {
    let older = match theirs.cmp(&PROTOCOL) {
        std::cmp::Ordering::Equal => return Ok(()),
        std::cmp::Ordering::Less => caller,
        std::cmp::Ordering::Greater => "the coordinator",
    };
    Err(tonic::Status::failed_precondition(format!(
        "{caller} speaks protocol {theirs} and the coordinator speaks {PROTOCOL}: upgrade {older}"
    )))
}
