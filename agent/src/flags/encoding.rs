//! Taking a file's byte-order mark and UTF-16 off for an edit, and putting them on again.

const BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, Clone, Copy)]
pub enum Encoding {
    /// UTF-8, or any other encoding that extends ASCII: its bytes pass through.
    Plain,
    Utf8WithBom,
    Utf16(fn(u16) -> [u8; 2]),
}

impl Encoding {
    pub fn decode(file: &[u8]) -> anyhow::Result<(Self, Vec<u8>)> {
        let utf16 = |unit| anyhow::Ok((Self::Utf16(unit), lantern_base::text::decode(file)?.into_bytes()));
        match file {
            [0xFF, 0xFE, ..] => utf16(u16::to_le_bytes),
            [0xFE, 0xFF, ..] => utf16(u16::to_be_bytes),
            [0xEF, 0xBB, 0xBF, rest @ ..] => Ok((Self::Utf8WithBom, rest.to_vec())),
            _ => Ok((Self::Plain, file.to_vec())),
        }
    }

    pub fn encode(self, text: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Plain => text,
            Self::Utf8WithBom => [BOM, &text].concat(),
            Self::Utf16(unit) => {
                [0xFEFF].into_iter().chain(String::from_utf8_lossy(&text).encode_utf16()).flat_map(unit).collect()
            }
        }
    }
}
