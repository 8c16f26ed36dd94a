//! Reading and editing one value in a JSON or env file.
