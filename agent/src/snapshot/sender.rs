//! The agent's end of the exchange in `snapshot.proto`.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use lantern_base::stop::{Halt, Stop};
use lantern_jobs::stores::Format;
use lantern_jobs::stores::files::Listing;
use lantern_proto::pages::{
    self, ASK_SEGMENTS, LARGEST_STORE_BYTES, MOST_PASSES, PAGE_BYTES, SEGMENT_BYTES, SEGMENT_PAGES,
};
use lantern_proto::v1::snapshot_down::{Basis, Step as Down};
use lantern_proto::v1::snapshot_up::{Ask, End, Offer, Ready, Segment, Shape, Step as Up};
use lantern_proto::v1::{SnapshotDown, SnapshotUp};
use lantern_proto::wire::{Broken, Wire};
use parking_lot::Mutex;

use super::files::{LargeLogs, Rewritten};
use super::packer::Packer;
use super::{Declared, Source, StoreKind, live};

/// The WAL grows for as long as it is being read.
const LONGEST_WAL_READ: Duration = Duration::from_secs(15 * 60);
/// The bench hears of unchanged segments this often, so that it checks its own at the same time.
const REPORT_EVERY_SEGMENTS: u32 = 8;
const OUT_OF_TURN: &str = "the bench broke the snapshot protocol; run the same version of lantern on both machines";

/// Sends one committed state of the store. What cannot be read in place is first copied to a nameless file in the
/// folder `spool`.
pub fn send(
    store: &Declared,
    spool: &Path,
    wire: &mut dyn Wire<SnapshotUp, SnapshotDown>,
    stop: &Stop,
) -> anyhow::Result<()> {
    send_within(store, spool, wire, stop, LONGEST_WAL_READ).map_err(|error| {
        if error.is::<Halt>() || error.is::<Broken>() {
            return error;
        }
        error.context(format!("cannot snapshot the store {}", store.path.display()))
    })
}

pub(super) fn send_within(
    store: &Declared,
    spool: &Path,
    wire: &mut dyn Wire<SnapshotUp, SnapshotDown>,
    stop: &Stop,
    longest_wal_read: Duration,
) -> anyhow::Result<()> {
    let mut sender = Sender { wire, stop, packer: Packer::new()?, passes: 0 };
    loop {
        sender.send(Up::Ready(Ready {}))?;
        let Down::Basis(basis) = sender.receive()? else { bail!(OUT_OF_TURN) };
        sender.passes += 1;
        let source: Box<dyn Source> = match store.kind()? {
            StoreKind::Database(path) => live::capture(path, spool, stop)?,
            StoreKind::Files(files) => {
                let large_logs = if sender.passes == 1 { LargeLogs::ReadInPlace } else { LargeLogs::Copied };
                Box::new(files.capture(spool, large_logs, &|| Ok(stop.check()?))?)
            }
        };
        match hold(source, longest_wal_read, |held| sender.deliver(held, basis)) {
            Err(error) if error.is::<Rewritten>() && sender.passes < MOST_PASSES => {}
            other => return other,
        }
    }
}

/// A source that is taken away when its time is up.
struct Held {
    source: Mutex<Option<Box<dyn Source>>>,
    format: Format,
    listing: Option<Arc<Listing>>,
    bytes: u64,
}

impl Held {
    fn with(&self, work: impl FnOnce(&dyn Source) -> anyhow::Result<()>) -> anyhow::Result<()> {
        work(self.source.lock().as_deref().context(
            "the transfer took too long to go on holding up the store's WAL; take it again, and it will resume",
        )?)
    }
}

/// A second thread ends the read transaction, since the first may be stuck on a slow link.
fn hold(
    source: Box<dyn Source>,
    limit: Duration,
    work: impl FnOnce(&Held) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let pins_wal = source.pins_wal();
    let held = &Held {
        format: source.format(),
        listing: source.listing(),
        bytes: source.bytes(),
        source: Mutex::new(Some(source)),
    };
    std::thread::scope(|scope| {
        let (_working, finished) = mpsc::sync_channel::<()>(0);
        if pins_wal {
            std::thread::Builder::new().name("wal-limit".into()).spawn_scoped(scope, move || {
                if finished.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                    held.source.lock().take();
                }
            })?;
        }
        work(held)
    })
}

/// What the bench has said that it holds.
struct Theirs {
    segment_sums: Vec<u64>,
    /// The first segment of the last question, and the answer.
    page_sums: Option<(u32, Vec<u64>)>,
}

struct Sender<'a> {
    wire: &'a mut dyn Wire<SnapshotUp, SnapshotDown>,
    stop: &'a Stop,
    packer: Packer,
    passes: u32,
}

impl Sender<'_> {
    fn send(&mut self, step: Up) -> anyhow::Result<()> {
        self.wire.send(SnapshotUp { step: Some(step) })
    }

    fn receive(&mut self) -> anyhow::Result<Down> {
        self.wire.receive()?.step.context(OUT_OF_TURN)
    }

    fn deliver(&mut self, held: &Held, basis: Basis) -> anyhow::Result<()> {
        ensure!(held.bytes <= LARGEST_STORE_BYTES, "it is over the limit of {} GiB", LARGEST_STORE_BYTES >> 30);
        let mut segment_sums = match &held.listing {
            Some(listing) => self.list(listing, basis)?.segment_sums,
            None => basis.segment_sums,
        };
        loop {
            self.pass(held, Theirs { segment_sums, page_sums: None })?;
            self.passes += 1;
            segment_sums = match self.receive()? {
                Down::Accepted(_) => return Ok(()),
                Down::Basis(basis) if self.passes <= MOST_PASSES => basis.segment_sums,
                _ => bail!(OUT_OF_TURN),
            };
        }
    }

    /// Gives what the bench holds once it has moved the files that it knows.
    fn list(&mut self, listing: &Listing, basis: Basis) -> anyhow::Result<Basis> {
        let Some(known) = &basis.known_files else {
            let is_plain_log = listing.format() == Format::Jsonl && listing.shape() == Shape::Joined;
            ensure!(is_plain_log, "the bench takes no such store; upgrade the coordinator");
            return Ok(basis);
        };
        for files in listing.messages(&known.sums) {
            self.send(Up::Files(files))?;
        }
        let Down::Basis(moved) = self.receive()? else { bail!(OUT_OF_TURN) };
        Ok(moved)
    }

    fn pass(&mut self, held: &Held, mut theirs: Theirs) -> anyhow::Result<()> {
        self.send(Up::Offer(Offer { format: held.format.number(), bytes: held.bytes }))?;
        let mut digest = blake3::Hasher::new();
        let mut buffer = Vec::new();
        for index in 0..pages::segment_count(held.bytes) {
            self.stop.check()?;
            if buffer.is_empty() {
                buffer = vec![0; SEGMENT_BYTES];
            }
            buffer.truncate(pages::segment_bytes(held.bytes, index));
            held.with(|source| source.read_at(&mut buffer, pages::segment_offset(index)))?;
            digest.update(&buffer);
            let changed = self.changed_pages(&mut theirs, index, &buffer)?;
            if !changed.is_empty() || (index + 1) % REPORT_EVERY_SEGMENTS == 0 {
                self.send_segment(index, &changed, &mut buffer)?;
            }
        }
        held.with(|source| source.confirm())?;
        self.send(Up::End(End { digest: digest.finalize().as_bytes().to_vec().into() }))
    }

    /// The places in the segment of the pages that the bench lacks.
    fn changed_pages(&mut self, theirs: &mut Theirs, index: u32, content: &[u8]) -> anyhow::Result<Vec<usize>> {
        let places = 0..content.len().div_ceil(PAGE_BYTES);
        let Some(their_sum) = theirs.segment_sums.get(index as usize) else { return Ok(places.collect()) };
        let numbered = (pages::first_page(index)..).zip(content.chunks(PAGE_BYTES));
        let ours: Vec<u64> = numbered.map(|(page, bytes)| pages::page_sum(page, bytes)).collect();
        if pages::segment_sum(ours.iter().copied()) == *their_sum {
            return Ok(Vec::new());
        }
        let (first, sums) = match &mut theirs.page_sums {
            Some(known) if index < known.0 + ASK_SEGMENTS => known,
            stale => {
                self.send(Up::Ask(Ask { segment: index }))?;
                let Down::PageSums(answer) = self.receive()? else { bail!(OUT_OF_TURN) };
                stale.insert((index, answer.sums))
            }
        };
        let start = (index - *first) as usize * SEGMENT_PAGES;
        Ok(places.filter(|place| sums.get(start + place) != Some(&ours[*place])).collect())
    }

    /// Takes the buffer, rather than copying it, if every page has changed.
    fn send_segment(&mut self, index: u32, changed: &[usize], buffer: &mut Vec<u8>) -> anyhow::Result<()> {
        let mut bits = vec![0; changed.last().map_or(0, |last| last / 8 + 1)];
        changed.iter().for_each(|place| bits[place / 8] |= 1 << (place % 8));
        let content = if changed.len() == buffer.len().div_ceil(PAGE_BYTES) {
            std::mem::take(buffer)
        } else {
            let page = |place: &usize| &buffer[place * PAGE_BYTES..buffer.len().min((place + 1) * PAGE_BYTES)];
            changed.iter().map(page).collect::<Vec<_>>().concat()
        };
        let (data, compressed) = self.packer.pack(content)?;
        let bytes = data.len();
        let started = Instant::now();
        self.send(Up::Segment(Segment { index, changed: bits.into(), data, compressed }))?;
        self.packer.record_send(bytes, started.elapsed());
        Ok(())
    }
}
