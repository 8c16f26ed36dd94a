//! How both ends cut a file into pages and segments, and the quick sums that tell which differ.

/// The unit of transfer and of sharing, whatever the store's own page size.
pub const PAGE_BYTES: usize = 4096;
pub const SEGMENT_PAGES: usize = 256;
/// The most that one message carries. Every SQLite page size divides it.
pub const SEGMENT_BYTES: usize = PAGE_BYTES * SEGMENT_PAGES;
/// How many segments' page sums one question brings.
pub const ASK_SEGMENTS: u32 = 32;
/// How many times one snapshot may go over the file.
pub const MOST_PASSES: u32 = 4;
pub const LARGEST_STORE_BYTES: u64 = 256 << 30;
/// No page has this sum, so it stands for one that must be sent.
pub const NO_SUM: u64 = 0;
pub const SQLITE_MAGIC: &[u8; 16] = b"SQLite format 3\0";

pub fn segment_count(file_bytes: u64) -> u32 {
    file_bytes.div_ceil(SEGMENT_BYTES as u64) as u32
}

pub fn segment_offset(segment: u32) -> u64 {
    u64::from(segment) * SEGMENT_BYTES as u64
}

pub fn segment_bytes(file_bytes: u64, segment: u32) -> usize {
    file_bytes.saturating_sub(segment_offset(segment)).min(SEGMENT_BYTES as u64) as usize
}

pub fn first_page(segment: u32) -> u32 {
    segment * SEGMENT_PAGES as u32
}

/// Finds changes and damage at the speed of memory. It proves nothing: the digest does that.
pub fn page_sum(page: u32, bytes: &[u8]) -> u64 {
    xxh64(bytes, page.into()).max(NO_SUM + 1)
}

pub fn segment_sum(page_sums: impl IntoIterator<Item = u64>) -> u64 {
    xxh64(&page_sums.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>(), 0)
}

const P1: u64 = 0x9E37_79B1_85EB_CA87;
const P2: u64 = 0xC2B2_AE3D_27D4_EB4F;
const P3: u64 = 0x1656_67B1_9E37_79F9;
const P4: u64 = 0x85EB_CA77_C2B2_AE63;
const P5: u64 = 0x27D4_EB2F_1656_67C5;

#[inline(always)]
fn round(lane: u64, word: u64) -> u64 {
    lane.wrapping_add(word.wrapping_mul(P2)).rotate_left(31).wrapping_mul(P1)
}

/// The XXH64 hash.
fn xxh64(bytes: &[u8], seed: u64) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let (stripes, words) = words.as_chunks::<4>();
    let mut hash = seed.wrapping_add(P5);
    if !stripes.is_empty() {
        let mut lanes = [P1.wrapping_add(P2), P2, 0, P1.wrapping_neg()].map(|start| seed.wrapping_add(start));
        for stripe in stripes {
            lanes = [
                round(lanes[0], u64::from_le_bytes(stripe[0])),
                round(lanes[1], u64::from_le_bytes(stripe[1])),
                round(lanes[2], u64::from_le_bytes(stripe[2])),
                round(lanes[3], u64::from_le_bytes(stripe[3])),
            ];
        }
        hash = lanes.iter().zip([1, 7, 12, 18]).fold(0, |sum, (lane, turn)| sum.wrapping_add(lane.rotate_left(turn)));
        hash = lanes.iter().fold(hash, |hash, lane| (hash ^ round(0, *lane)).wrapping_mul(P1).wrapping_add(P4));
    }
    hash = hash.wrapping_add(bytes.len() as u64);
    for word in words {
        hash = (hash ^ round(0, u64::from_le_bytes(*word))).rotate_left(27).wrapping_mul(P1).wrapping_add(P4);
    }
    let (halves, tail) = tail.as_chunks::<4>();
    for half in halves {
        hash ^= u64::from(u32::from_le_bytes(*half)).wrapping_mul(P1);
        hash = hash.rotate_left(23).wrapping_mul(P2).wrapping_add(P3);
    }
    for byte in tail {
        hash = (hash ^ u64::from(*byte).wrapping_mul(P5)).rotate_left(11).wrapping_mul(P1);
    }
    hash = (hash ^ (hash >> 33)).wrapping_mul(P2);
    hash = (hash ^ (hash >> 29)).wrapping_mul(P3);
    hash ^ (hash >> 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Zstandard frame ends with the low half of its content's XXH64.
    #[test]
    fn the_sum_agrees_with_the_xxh64_in_zstandard() {
        let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
        compressor.include_checksum(true).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..100).chain([4095, 4096]) {
            let bytes: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            let frame = compressor.compress(&bytes).unwrap();
            assert_eq!(xxh64(&bytes, 0) as u32, u32::from_le_bytes(*frame.last_chunk().unwrap()), "{length} bytes");
        }
    }

    #[test]
    fn a_page_in_the_wrong_place_has_the_wrong_sum() {
        assert_ne!(page_sum(1, &[7; PAGE_BYTES]), page_sum(2, &[7; PAGE_BYTES]));
    }
}
