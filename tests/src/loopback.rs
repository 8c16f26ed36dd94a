//! A loopback address for one lab or server alone, so that tests can use fixed ports side by side.

use std::net::{Ipv4Addr, TcpListener};

const CLAIM_PORT: u16 = 17419;

/// Nobody else draws the address for as long as the listener is held.
pub fn claim() -> (Ipv4Addr, TcpListener) {
    let mut hosts = (0..100).map(|_| Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(2..255)));
    hosts.find_map(|host| Some((host, TcpListener::bind((host, CLAIM_PORT)).ok()?))).expect("a free loopback address")
}
