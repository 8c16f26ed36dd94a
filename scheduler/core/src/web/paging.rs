//! Showing a long list a page at a time.

use maud::{Markup, html};

/// One page of a long list.
pub struct Paging {
    /// From 1.
    page: usize,
    size: usize,
    total: usize,
}

impl Paging {
    pub fn new(asked: Option<usize>, size: usize, total: usize) -> Self {
        Self { page: asked.unwrap_or(1).clamp(1, total.div_ceil(size).max(1)), size, total }
    }

    pub fn range(&self) -> std::ops::Range<usize> {
        (self.page - 1) * self.size..self.total.min(self.page * self.size)
    }

    /// `start` is the address up to where `page=` goes.
    pub fn links(&self, start: &str) -> Markup {
        let range = self.range();
        html! {
            @if self.total > self.size {
                nav.pager aria-label="More" {
                    span.quiet { (range.start + 1) " to " (range.end) " of " (self.total) }
                    @if self.page > 1 { a.button rel="prev" href={ (start) "page=" (self.page - 1) } { "Previous" } }
                    @if range.end < self.total { a.button rel="next" href={ (start) "page=" (self.page + 1) } { "Next" } }
                }
            }
        }
    }
}
