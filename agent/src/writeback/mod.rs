//! Running write-backs and undoing them.
