//! Lantern's gRPC protocol, and the certificates and channels that carry it.

pub mod wire;

/// The messages and services generated from `proto/*.proto`.
#[allow(clippy::all)]
pub mod v1 {
    tonic::include_proto!("lantern.v1");
}
