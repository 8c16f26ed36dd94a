//! The image of a glob or a folder, which is a tar archive of its files' texts.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use lantern_base::durable;
use lantern_proto::v1::ListedFile;

use super::listing::Listing;
use super::records::Check;
use crate::stores::Image;

pub const BLOCK_BYTES: u64 = 512;
/// Two blocks of zeros end an archive.
pub const END_BYTES: u64 = 2 * BLOCK_BYTES;
/// How the names end of the files that an agent decompresses.
pub const COMPRESSED_ENDINGS: [&str; 2] = [".gz", ".zst"];

/// Each file's name in the archive. One that was decompressed loses that ending, unless the name is then another's.
pub fn member_names(files: &[ListedFile]) -> Vec<String> {
    let mut taken: HashSet<&str> = files.iter().map(|file| file.name.as_str()).collect();
    let mut names = Vec::new();
    for file in files {
        let plain = COMPRESSED_ENDINGS.iter().find_map(|ending| file.name.strip_suffix(*ending));
        let plain = plain.filter(|plain| is_below_folder(plain) && taken.insert(plain));
        names.push(plain.unwrap_or(&file.name).to_owned());
    }
    names
}

/// Whether it is a path that cannot lead out of a folder.
pub fn is_below_folder(name: &str) -> bool {
    !name.contains('\0') && name.split('/').all(|part| !["", ".", ".."].contains(&part))
}

/// All that stands before a member's text.
pub fn header(name: &str, file: &ListedFile) -> std::io::Result<Vec<u8>> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(durable::PRIVATE);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(file.text_bytes);
    header.set_mtime(file.modified.max(0).unsigned_abs());
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_data(&mut header, name, std::io::empty())?;
    Ok(builder.get_ref().clone())
}

/// Writes the files in a folder.
pub fn unpack(image: &dyn Image, listing: &Listing, folder: &Path, check: Check<'_>) -> anyhow::Result<()> {
    durable::private_folder(folder)?;
    for (number, name) in member_names(listing.files()).into_iter().enumerate() {
        check()?;
        let path = folder.join(name);
        durable::private_folder(durable::folder_of(&path))?;
        let mut copy = File::options().write(true).create_new(true).mode(durable::PRIVATE).open(&path)?;
        image.copy(listing.text_range(number), &mut copy, check)?;
        let seconds = listing.files()[number].modified.max(0).unsigned_abs();
        copy.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))?;
    }
    Ok(())
}
