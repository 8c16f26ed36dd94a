//! How the listing of a store's files crosses the link: as what differs from the one that the bench has.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use prost::Message;
use xxhash_rust::xxh64::xxh64;

use crate::v1::ListedFile;
use crate::v1::snapshot_up::{Files, Whole};

pub const MOST_FILES: usize = 100_000;
pub const LONGEST_NAME_BYTES: usize = 1024;
/// A message is closed once it holds this much.
const MESSAGE_BYTES: usize = 128 << 10;

/// What the bench tells the agent of a file that it knows.
pub fn sum(file: &ListedFile) -> u64 {
    xxh64(&file.encode_to_vec(), 0)
}

/// The messages that tell `files` to a bench that knows those with the sums `known`.
pub fn tell(files: &[ListedFile], whole: Whole, known: &[u64]) -> Vec<Files> {
    let places: HashMap<u64, u32> = known.iter().copied().zip(0..).collect();
    let mut messages = Vec::new();
    let mut open = Files::default();
    let mut listed = Vec::new();
    for file in files {
        let place = places.get(&sum(file)).copied();
        let fits = match place {
            Some(place) => listed.is_empty() && (open.known_count == 0 || place == open.first_known + open.known_count),
            None => listed.len() < MESSAGE_BYTES,
        };
        if !fits {
            open.listed = std::mem::take(&mut listed).into();
            messages.push(std::mem::take(&mut open));
        }
        match place {
            Some(place) => {
                open.first_known = place - open.known_count;
                open.known_count += 1;
            }
            None => listed.extend(file.encode_length_delimited_to_vec()),
        }
    }
    messages.push(Files { listed: listed.into(), whole: Some(whole), ..open });
    messages
}

/// Adds the files of one message. If it is the last, this gives what it says of them all.
pub fn hear(message: Files, known: &[ListedFile], files: &mut Vec<ListedFile>) -> anyhow::Result<Option<Whole>> {
    let before = files.len();
    let first = message.first_known as usize;
    let run = known.get(first..first + message.known_count as usize).context("it listed files that are not known")?;
    files.extend_from_slice(run);
    let mut listed = &message.listed[..];
    while !listed.is_empty() && files.len() <= MOST_FILES {
        let file = ListedFile::decode_length_delimited(&mut listed).context("its listing cannot be read")?;
        ensure!(file.name.len() <= LONGEST_NAME_BYTES, "it listed a name of over {LONGEST_NAME_BYTES} bytes");
        files.push(file);
    }
    ensure!(files.len() <= MOST_FILES, "it listed over {MOST_FILES} files");
    ensure!(files.len() > before || message.whole.is_some(), "its listing does not move forward");
    Ok(message.whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(numbers: impl Iterator<Item = u32>) -> Vec<ListedFile> {
        numbers.map(|number| ListedFile { name: format!("runs/{number}/result.json"), ..Default::default() }).collect()
    }

    #[test]
    fn a_listing_arrives_whole_and_only_its_new_files_travel() {
        let known = files(0..10_000);
        let sums: Vec<u64> = known.iter().map(sum).collect();
        for (listing, most_bytes) in [
            (files(0..0), 4),
            (known.clone(), 8),
            (files((5..4000).chain([77_777]).chain(4002..10_000).chain([3, 88_888])), 100),
            (files(10_000..30_000), 600_000),
        ] {
            let messages = tell(&listing, Whole::default(), &sums);
            assert!(messages.iter().map(Message::encoded_len).sum::<usize>() <= most_bytes);
            let mut heard = Vec::new();
            let wholes: Vec<_> = messages.into_iter().map(|files| hear(files, &known, &mut heard).unwrap()).collect();
            assert_eq!(wholes.iter().position(Option::is_some), Some(wholes.len() - 1));
            assert!(heard == listing);
        }
    }
}
