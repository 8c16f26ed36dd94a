//! A JSON Lines log as the source of a snapshot.

use std::path::Path;

use lantern_base::stop::Stop;
use lantern_jobs::stores::Image;
use lantern_jobs::stores::jsonl::LiveLog;

use super::{Source, access};

pub(super) fn capture(path: &Path, stop: &Stop) -> anyhow::Result<Box<dyn Source>> {
    let file = access::open_log(path)?;
    Ok(Box::new(LiveLog::new(file, &|| Ok(stop.check()?))?))
}

impl Source for LiveLog {
    fn bytes(&self) -> u64 {
        Image::bytes(self)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> anyhow::Result<()> {
        Image::read_at(self, buffer, offset)
    }

    fn confirm(&self) -> anyhow::Result<()> {
        LiveLog::confirm(self)
    }
}
