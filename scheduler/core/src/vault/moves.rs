//! Sparing the agent from sending text that has only moved within a store's image, as it does when a part is renamed
//! or an earlier file goes.
//!
//! The text is copied to where the new listing has it, before the agent compares sums. So a wrong guess costs only the
//! sending.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use lantern_base::stop::Stop;
use lantern_jobs::stores::files::{Assembled, Listing};
use lantern_jobs::stores::{Image, Slice};
use lantern_proto::pages::{self, PAGE_BYTES};

use super::draft::Draft;

/// Calls `wrote` with the size of each piece that it adds to the pool.
pub fn apply(
    draft: &mut Draft<'_>,
    old_image: Arc<dyn Image>,
    old: &Listing,
    new: &Arc<Listing>,
    stop: &Stop,
    wrote: &mut dyn FnMut(usize) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let origins = origins(old, new);
    let has_moved = |file: usize| origins[file].as_ref().is_some_and(|text| text.start != new.text_range(file).start);
    let moved: Vec<Range<u64>> = new.extents().filter(|(file, _)| has_moved(*file)).map(|(_, range)| range).collect();
    let Some(last) = moved.last() else { return Ok(()) };
    let text = |origin: &Option<Range<u64>>| -> Arc<dyn Image> {
        Arc::new(Slice { whole: old_image.clone(), range: origin.clone().unwrap_or_default() })
    };
    let expected = Assembled { listing: new.clone(), texts: origins.iter().map(text).collect() };
    let touches_moved = |start: u64, bytes: usize| {
        let next = moved.get(moved.partition_point(|range| range.end <= start));
        next.is_some_and(|range| range.start < start + bytes as u64)
    };
    for segment in 0..pages::segment_count(last.end) {
        stop.check()?;
        let start = pages::segment_offset(segment);
        let bytes = pages::segment_bytes(new.bytes(), segment);
        // What is damaged in the old snapshot is left for the agent to send.
        let content = touches_moved(start, bytes).then(|| expected.read(start..start + bytes as u64).ok()).flatten();
        let content = content.unwrap_or_default();
        let placed = (0..).zip(content.chunks(PAGE_BYTES));
        let guesses =
            placed.filter(|(place, page)| touches_moved(start + *place as u64 * PAGE_BYTES as u64, page.len()));
        wrote(draft.guess(segment, guesses)?)?;
    }
    Ok(())
}

/// For each new file, where the old image has what is likely the start of its text.
fn origins(old: &Listing, new: &Listing) -> Vec<Option<Range<u64>>> {
    let numbered = || old.files().iter().zip(0..);
    let by_name: HashMap<_, usize> = numbered().map(|(file, number)| ((file.head_sum, &file.name), number)).collect();
    let by_size: HashMap<_, usize> =
        numbered().map(|(file, number)| ((file.head_sum, file.text_bytes), number)).collect();
    let by_head: HashMap<_, usize> = numbered().map(|(file, number)| (file.head_sum, number)).collect();
    let origins = new.files().iter().map(|file| {
        let named = by_name.get(&(file.head_sum, &file.name));
        let is_unchanged = |number: &&usize| old.files()[**number].text_bytes == file.text_bytes;
        let sized = || by_size.get(&(file.head_sum, file.text_bytes));
        let number = named.filter(is_unchanged).or_else(sized).or(named).or_else(|| by_head.get(&file.head_sum))?;
        Some(old.text_range(*number)).filter(|text| !text.is_empty())
    });
    origins.collect()
}
