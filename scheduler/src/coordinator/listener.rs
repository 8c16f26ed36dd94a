//! Accepting TLS connections, with a certificate that renews itself and a limit on handshakes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use lantern_jobs::moment;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;

use super::Coordinator;
use crate::settings;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKES: usize = 512;

pub fn connections(
    coordinator: Arc<Coordinator>,
    listener: TcpListener,
) -> anyhow::Result<ReceiverStream<std::io::Result<TlsStream<TcpStream>>>> {
    let (mut acceptor, mut renew_at) = certify(&coordinator)?;
    let (accepted, connections) = mpsc::channel(16);
    let handshakes = Arc::new(Semaphore::new(HANDSHAKES));
    tokio::spawn(async move {
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let Ok((tcp, _)) = listener.accept().await else {
                // Out of descriptors, most likely. Some will be closed soon.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            if moment::now() >= renew_at
                && let Ok(renewed) = certify(&coordinator)
            {
                (acceptor, renew_at) = renewed;
            }
            let _ = tcp.set_nodelay(true);
            let (handshake, accepted) = (acceptor.accept(tcp), accepted.clone());
            tokio::spawn(async move {
                if let Ok(Ok(connection)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
                    let _ = accepted.send(Ok(connection)).await;
                }
                drop(permit);
            });
        }
    });
    Ok(ReceiverStream::new(connections))
}

/// The server's key is only ever in memory.
fn certify(coordinator: &Coordinator) -> anyhow::Result<(TlsAcceptor, Timestamp)> {
    let settings = coordinator.settings();
    let addresses = settings.addresses().into_iter().chain([settings.listen.clone()]);
    let host = |address: String| Some(settings::split_address(&address).ok()?.0.trim_matches(['[', ']']).to_owned());
    let hosts: Vec<String> = addresses.filter_map(host).filter(|host| host.is_ascii()).collect();
    let config = coordinator.authority.server_config(&hosts, settings.certificate_lifetime.duration())?;
    Ok((TlsAcceptor::from(Arc::new(config)), moment::plus_ms(moment::now(), settings.certificate_lifetime.ms() / 2)))
}
