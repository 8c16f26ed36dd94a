//! Channels, the heartbeat and judges through a SOCKS5 proxy (RFC 1928, with the passwords of RFC 1929).

use std::io;
use std::sync::{Arc, Mutex};

use lantern::demo::stand_in::StandIn;
use lantern_tests::Lab;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::model::{KEY, Model};
use super::phone::{OPERATOR, Phone};
use super::piper::files_holding;

const USER: &str = "bench";
const PASSWORD: &str = "Qm7tunnelWord";
/// No resolver knows it, so only the proxy can take a connection there.
const FAR_HOST: &str = "far.invalid";

/// It takes `FAR_HOST` for 127.0.0.1, and goes nowhere else.
struct Socks {
    address: String,
    /// The ports that it has connected to.
    ports: Arc<Mutex<Vec<u16>>>,
    _server: tokio::runtime::Runtime,
}

impl Socks {
    fn start() -> Self {
        let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let ports = Arc::<Mutex<Vec<u16>>>::default();
        let shared = ports.clone();
        server.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(tunnel(client, shared.clone()));
            }
        });
        Self { address, ports, _server: server }
    }
}

async fn counted_bytes(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn tunnel(mut client: TcpStream, ports: Arc<Mutex<Vec<u16>>>) -> io::Result<()> {
    const BY_PASSWORD: u8 = 2;
    const CONNECT_BY_NAME: u32 = 0x05_01_00_03;
    if client.read_u8().await? != 5 || !counted_bytes(&mut client).await?.contains(&BY_PASSWORD) {
        return client.write_all(&[5, 0xff]).await;
    }
    client.write_all(&[5, BY_PASSWORD]).await?;
    client.read_u8().await?;
    let given = [counted_bytes(&mut client).await?, counted_bytes(&mut client).await?];
    if given != [USER.as_bytes(), PASSWORD.as_bytes()] {
        return client.write_all(&[1, 1]).await;
    }
    client.write_all(&[1, 0]).await?;
    if client.read_u32().await? != CONNECT_BY_NAME || counted_bytes(&mut client).await? != FAR_HOST.as_bytes() {
        return client.write_all(&[5, 2, 0, 1, 0, 0, 0, 0, 0, 0]).await;
    }
    let port = client.read_u16().await?;
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    ports.lock().unwrap().push(port);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Every service in its `lantern.toml` is on `FAR_HOST`, and `proxy` is the only proxy.
fn behind(proxy: &str, settings: &str) -> (Lab, Phone) {
    let lab = Lab::new();
    let phone = Phone::giving_orders(&lab);
    lab.bench.configure(&format!("heartbeat_url = '{}'\n{settings}", phone.0.heartbeat_url()));
    lab.bench.write("lantern.toml", lab.bench.read("lantern.toml").replace("//127.0.0.1:", &format!("//{FAR_HOST}:")));
    for name in ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "no_proxy"] {
        lab.bench.set_env(name, "");
    }
    lab.bench.set_env("ALL_PROXY", proxy);
    (lab, phone)
}

#[test]
fn messages_orders_the_heartbeat_and_a_judge_all_go_through_it() {
    let socks = Socks::start();
    let model = Model::answering();
    let (lab, phone) = behind(&format!("socks5h://{USER}:{PASSWORD}@{}", socks.address), &model.judge(""));
    lab.bench.write("key", KEY);
    lab.agent.write("agent.toml", "[stores.log]\npath = 'log.jsonl'");
    lab.agent.write("log.jsonl", "{}\n");
    lab.start();
    lab.cli(&["test-channel", "operator"]).ok();
    lab.cli(&["test-channel", "hook"]).ok();
    phone.wait(|received| received.pings > 0);
    phone.0.write(OPERATOR, StandIn::CHAT_ID, "/status");
    phone.hears("firefly: online");
    let sample = "[samples.some]\nsql = 'SELECT json FROM log'\nsize = 1\njudge = 'model'";
    lab.job("judged", &format!("kind = 'audit'\nsnapshot = ['firefly/log']\n{sample}"));
    assert_eq!((&lab.run("judged")["state"], model.requests().len()), (&"succeeded".into(), 1));
    let ports: std::collections::BTreeSet<u16> = socks.ports.lock().unwrap().iter().copied().collect();
    assert_eq!(ports.len(), 2);
}

#[test]
fn a_proxy_that_cannot_be_used_is_named_and_not_gone_round() {
    let socks = Socks::start();
    for (scheme, cause) in [("socks5h", "cannot reach Telegram"), ("sock5", "ALL_PROXY is not a proxy's URL")] {
        let (lab, phone) = behind(&format!("{scheme}://{USER}:not{PASSWORD}@{}", socks.address), "");
        lab.start_bench();
        let said = lab.cli(&["test-channel", "operator"]).exits(1).says(cause).to_string();
        assert!(phone.0.received().messages.is_empty() && !said.contains(PASSWORD), "{said}");
        assert!(files_holding(lab.root(), PASSWORD).is_empty());
    }
}
