//! Taking a file's byte-order mark and UTF-16 off for an edit, and putting them on again.

use anyhow::{Context, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use lantern_base::text;

/// Without a mark the bytes pass through, so that an edit leaves text in any encoding that extends ASCII as it is.
pub fn decode(file: &[u8]) -> anyhow::Result<Vec<u8>> {
    let text = match text::encoding_of(file)? {
        (_, 0) => file.to_vec(),
        (encoding, mark) => {
            let text = encoding.decode_without_bom_handling_and_without_replacement(&file[mark..]);
            let broken = || format!("it starts as {} but is not; save the file as UTF-8", encoding.name());
            text.with_context(broken)?.as_bytes().to_vec()
        }
    };
    ensure!(!text.contains(&0), "it has NUL bytes, as UTF-16 without a byte-order mark does; save the file as UTF-8");
    Ok(text)
}

/// `text` with the mark and the encoding of `file`.
pub fn encode_like(file: &[u8], text: &[u8]) -> Vec<u8> {
    let Some((encoding, mark)) = Encoding::for_bom(file) else { return text.to_vec() };
    let mut encoded = file[..mark].to_vec();
    if encoding == UTF_8 {
        encoded.extend(text);
    } else {
        // `encoding_rs` reads UTF-16 but does not write it.
        let unit = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        encoded.extend(String::from_utf8_lossy(text).encode_utf16().flat_map(unit));
    }
    encoded
}
