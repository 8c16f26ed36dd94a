//! A TCP relay that stands for the network between the two machines, and fails as networks do.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::machine::locked;

/// Dropping it closes its port and its connections.
pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    mode: Mode,
    /// It is cut once this many bytes have gone up in all.
    cut_at: Option<u64>,
    sockets: Vec<TcpStream>,
    connections: u64,
    bytes_up: u64,
    bytes_down: u64,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Mode {
    #[default]
    Open,
    Cut,
    Silent,
    Closed,
}

impl Relay {
    /// Listens on a free port of the target's own host.
    pub fn to(target: &str) -> Self {
        let target = target.to_socket_addrs().ok().and_then(|mut all| all.next()).expect("HOST:PORT");
        let listener = TcpListener::bind((target.ip(), 0)).expect("a port for the relay");
        let relay = Self { address: listener.local_addr().expect("the relay's address"), shared: Arc::default() };
        let shared = relay.shared.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if locked(&shared.state).mode == Mode::Closed {
                    return;
                }
                // A client that cannot be passed on is dropped, as it would be by a proxy.
                let _ = connect(&shared, client, target);
            }
        });
        relay
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Closes every connection, and each new one as it comes.
    pub fn cut(&self) {
        self.enter(Mode::Cut);
    }

    /// Passes nothing on and closes nothing, like a pulled cable.
    pub fn silence(&self) {
        self.enter(Mode::Silent);
    }

    /// Passes traffic again, beginning with what a silence held back.
    pub fn resume(&self) {
        self.enter(Mode::Open);
    }

    /// Cuts once this many more bytes have gone to the target.
    pub fn cut_after(&self, bytes: u64) {
        let mut state = locked(&self.shared.state);
        state.cut_at = Some(state.bytes_up + bytes);
    }

    /// Neither cut nor silent.
    pub fn is_open(&self) -> bool {
        locked(&self.shared.state).mode == Mode::Open
    }

    /// The bytes passed to the target so far.
    pub fn bytes_up(&self) -> u64 {
        locked(&self.shared.state).bytes_up
    }

    pub fn bytes_down(&self) -> u64 {
        locked(&self.shared.state).bytes_down
    }

    /// How many clients have dialled, those turned away included.
    pub fn connections(&self) -> u64 {
        locked(&self.shared.state).connections
    }

    fn enter(&self, mode: Mode) {
        locked(&self.shared.state).enter(mode);
        self.shared.changed.notify_all();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.enter(Mode::Closed);
        // Wakes the thread that accepts, so that it ends.
        let _ = TcpStream::connect(self.address);
    }
}

impl State {
    fn enter(&mut self, mode: Mode) {
        self.mode = mode;
        self.cut_at = None;
        if matches!(mode, Mode::Cut | Mode::Closed) {
            for socket in self.sockets.drain(..) {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
    }
}

fn connect(shared: &Arc<Shared>, client: TcpStream, target: SocketAddr) -> std::io::Result<()> {
    let mut state = locked(&shared.state);
    state.connections += 1;
    if matches!(state.mode, Mode::Cut | Mode::Closed) {
        return Ok(());
    }
    let server = TcpStream::connect(target)?;
    state.sockets.retain(|socket| socket.peer_addr().is_ok());
    for (from, to, up) in [(&client, &server, true), (&server, &client, false)] {
        from.set_nodelay(true)?;
        state.sockets.push(from.try_clone()?);
        let shared = shared.clone();
        let from = from.try_clone()?;
        let to = to.try_clone()?;
        std::thread::spawn(move || pump(&shared, from, to, up));
    }
    Ok(())
}

fn pump(shared: &Shared, mut from: TcpStream, mut to: TcpStream, up: bool) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = from.read(&mut buffer).unwrap_or(0);
        // A silence holds back the end of the stream too.
        let waited = shared.changed.wait_while(locked(&shared.state), |state| state.mode == Mode::Silent);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        if count == 0 || to.write_all(&buffer[..count]).is_err() {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
        let mut state = locked(&shared.state);
        *(if up { &mut state.bytes_up } else { &mut state.bytes_down }) += count as u64;
        if state.cut_at.is_some_and(|bytes| state.bytes_up >= bytes) {
            state.enter(Mode::Cut);
        }
    }
}
