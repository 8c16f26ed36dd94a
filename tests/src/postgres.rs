//! A throwaway PostgreSQL server on a loopback address of its own, from the installed binaries.

use std::fs::{File, Permissions};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, Once};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::machine::locked;
use crate::{Background, Outcome, PATIENCE, call, loopback, processes, wait_for};

// Below the ephemeral range, so that no outgoing connection takes one while the server restarts.
const PORT: u16 = 17432;
/// The superuser comes only through the socket in the private folder. Over TCP the plain role
/// `lantern` needs no password, and any other role needs its own.
const ACCESS: &str = "local all all trust\nhost all lantern all trust\nhost all all all scram-sha-256\n";

/// Durability is left on. Dropping it ends the server and removes its files.
pub struct Postgres {
    binaries: PathBuf,
    /// The user and group that it runs as, when we are root, which it refuses to be.
    owner: Option<(u32, u32)>,
    host: Ipv4Addr,
    server: Mutex<Option<Child>>,
    databases: AtomicU32,
    folder: TempDir,
    _claim: TcpListener,
}

impl Postgres {
    /// `None`, which is said on stderr, where PostgreSQL is not installed. With `LANTERN_TEST_ALL`
    /// set, that is a failure.
    pub fn start() -> Option<Self> {
        let Some(binaries) = binaries() else {
            assert!(std::env::var_os("LANTERN_TEST_ALL").is_none(), "LANTERN_TEST_ALL needs PostgreSQL installed");
            static SAID: Once = Once::new();
            // Unlike `eprintln!`, this is not captured by the test harness.
            SAID.call_once(|| _ = writeln!(std::io::stderr(), "PostgreSQL is not installed, so its part is left out"));
            return None;
        };
        let (host, _claim) = loopback::claim();
        let folder = tempfile::Builder::new().prefix("lantern-postgres-").tempdir().expect("a temporary folder");
        let owner = rustix::process::geteuid().is_root().then(|| (id_of_postgres("-u"), id_of_postgres("-g")));
        let postgres =
            Self { binaries, owner, host, server: Mutex::default(), databases: AtomicU32::new(0), folder, _claim };
        postgres.make_private(postgres.folder.path(), 0o700);
        let mut initdb = postgres.command("initdb");
        initdb.args(["-D", "data", "-U", "postgres", "-E", "UTF8", "--locale=C", "--auth=trust", "--no-sync"]);
        Background::spawn(initdb).finish().ok();
        postgres.write("pg_hba.conf", ACCESS);
        postgres.restart();
        postgres.sql("postgres", "CREATE ROLE lantern LOGIN").ok();
        Some(postgres)
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> String {
        format!("{}:{PORT}", self.host)
    }

    /// The URL of a fresh, empty database, a new one at each call. It needs no password.
    pub fn url(&self) -> String {
        let name = format!("ledger{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.sql("postgres", &format!("CREATE DATABASE {name} OWNER lantern")).ok();
        format!("postgres://lantern@{}/{name}", self.address())
    }

    /// Runs SQL as the superuser, in a database given by its name or URL. Rows come as `a|b` lines.
    #[track_caller]
    pub fn sql(&self, database: &str, sql: &str) -> Outcome {
        self.spawn_sql(database, sql).finish()
    }

    pub fn spawn_sql(&self, database: &str, sql: &str) -> Background {
        let name = database.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or(database);
        let mut psql = self.command("psql");
        psql.args(["-XAtq", "-U", "postgres", "-p", &PORT.to_string(), "-d", name, "-c", sql]);
        psql.arg("-h").arg(self.folder.path());
        Background::spawn(psql)
    }

    /// Writes a file in the data folder, such as `server.key`, for the next start.
    pub fn write(&self, file: &str, content: &str) {
        let path = self.folder.path().join("data").join(file);
        std::fs::write(&path, content).expect("a file in the data folder");
        self.make_private(&path, 0o600);
    }

    /// Closes every connection and shuts down, if it runs.
    pub fn stop(&self) {
        self.end(Signal::INT);
    }

    /// Ends it with no checkpoint, so that the next start recovers as after a crash.
    pub fn crash(&self) {
        self.end(Signal::QUIT);
    }

    /// Stops it if it runs, starts it on the same address, and waits until it answers.
    pub fn restart(&self) {
        self.stop();
        let log = || File::options().create(true).append(true).open(self.log_path()).expect("the server's log");
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-h", &self.host.to_string(), "-p", &PORT.to_string(), "-k"]);
        command.arg(self.folder.path()).stdin(Stdio::null()).stdout(log()).stderr(log());
        let mut server = locked(&self.server);
        let server = server.insert(command.spawn().expect("a PostgreSQL server"));
        wait_for("PostgreSQL to answer", || {
            assert!(matches!(server.try_wait(), Ok(None)), "PostgreSQL exited:\n{}", self.log());
            self.sql("postgres", "SELECT 1").status == Some(0)
        });
    }

    /// All that the server has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.folder.path().join("server.log")
    }

    fn end(&self, signal: Signal) {
        let Some(mut server) = locked(&self.server).take() else { return };
        if matches!(server.try_wait(), Ok(None)) {
            processes::signal(server.id(), signal);
        }
        if call::exit_within(&mut server, PATIENCE).is_none() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }

    /// With none of the user's `PG…` variables, which could lead it to another server.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.binaries.join(program));
        command.env_clear().env("PGCLIENTENCODING", "UTF8").current_dir(self.folder.path());
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }

    fn make_private(&self, path: &Path, mode: u32) {
        std::fs::set_permissions(path, Permissions::from_mode(mode)).expect("a private file");
        if let Some((user, group)) = self.owner {
            chown(path, Some(user), Some(group)).expect("a file for the user postgres");
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

/// The newest of Debian's folders, else one on `PATH`.
fn binaries() -> Option<PathBuf> {
    let debian = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<(u32, PathBuf)> = debian
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path().join("bin"))))
        .collect();
    debian.sort();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = debian.into_iter().rev().map(|(_, folder)| folder).chain(std::env::split_paths(&path));
    folders.find(|folder| ["initdb", "postgres", "psql"].iter().all(|program| folder.join(program).is_file()))
}

fn id_of_postgres(flag: &str) -> u32 {
    let said = Command::new("id").args([flag, "postgres"]).output().expect("the program id");
    String::from_utf8_lossy(&said.stdout).trim().parse().expect("a user named postgres, as the server refuses root")
}
