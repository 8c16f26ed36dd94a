//! The latest surveys, so that another question about files that have not changed does not go over every line again.

use std::collections::VecDeque;
use std::sync::Arc;

use lantern_proto::listing;
use parking_lot::Mutex;

use super::index::Index;
use super::{Check, Files, Listing};
use crate::stores::Image;

const MOST_SURVEYS: usize = 10;
/// Of all of them together. That covers 2 GiB of text in some 10 MiB.
const MOST_BLOCKS_AND_FILES: usize = 150_000;

/// From the one that was used longest ago.
#[derive(Default)]
pub struct Surveys(Mutex<VecDeque<(blake3::Hash, Arc<Index>)>>);

impl Surveys {
    /// As [`Files::survey`], for an image with this digest.
    pub fn files(
        &self,
        digest: &blake3::Hash,
        image: Arc<dyn Image>,
        listing: &Listing,
        check: Check<'_>,
    ) -> anyhow::Result<Files> {
        let key = key(digest, listing);
        let known = self.0.lock().iter().find(|(other, _)| *other == key).map(|(_, index)| index.clone());
        let files = match known {
            Some(index) => Files { image, index },
            None => Files::survey(listing.format(), image, Some(listing), check)?,
        };
        self.remember(key, &files.index);
        Ok(files)
    }

    fn remember(&self, key: blake3::Hash, index: &Arc<Index>) {
        let size = |index: &Index| index.blocks.len() + index.files.len();
        if size(index) > MOST_BLOCKS_AND_FILES {
            return;
        }
        let mut surveys = self.0.lock();
        surveys.retain(|(other, _)| *other != key);
        surveys.push_back((key, index.clone()));
        while surveys.len() > MOST_SURVEYS
            || surveys.iter().map(|(_, index)| size(index)).sum::<usize>() > MOST_BLOCKS_AND_FILES
        {
            surveys.pop_front();
        }
    }
}

/// The same text may be in other files, or be read in another format.
fn key(digest: &blake3::Hash, listing: &Listing) -> blake3::Hash {
    let mut key = blake3::Hasher::new();
    key.update(digest.as_bytes());
    key.update(&[listing.format() as u8, listing.shape() as u8]);
    for file in listing.files() {
        key.update(&listing::sum(file).to_le_bytes());
    }
    key.finalize()
}
