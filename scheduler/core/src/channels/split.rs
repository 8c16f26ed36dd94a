//! A notice as Telegram messages: escaped HTML, split between blocks or lines to fit the API's limits.

use lantern_jobs::notice::Notice;

use super::text::{escaped, pieces};

/// Counted after parsing, in UTF-16 units.
const MESSAGE_UNITS: usize = 4096;
/// Telegram drops entities past 100, and adds some itself for what looks like a link.
const MESSAGE_BOLD_LINES: usize = 90;

struct Line {
    text: String,
    bold: bool,
}

pub fn messages(notice: &Notice) -> Vec<String> {
    let blocks = notice.blocks.iter().map(|block| {
        let heading = block.heading.iter().flat_map(|heading| lines(heading, true));
        heading.chain(block.lines.iter().flat_map(|line| lines(line, false))).collect()
    });
    let mut packer = Packer::default();
    for block in std::iter::once(lines(&notice.title, true)).chain(blocks) {
        packer.add(&block);
    }
    packer.finish_message();
    packer.messages
}

/// Each line fits a message and is not blank, since Telegram refuses a message with nothing to show.
fn lines(text: &str, bold: bool) -> Vec<Line> {
    let mut lines = Vec::new();
    for line in text.lines() {
        let line = line.replace(char::is_control, " ");
        let pieces = pieces(line.trim_end(), MESSAGE_UNITS, char::len_utf16);
        let shown = pieces.into_iter().filter(|piece| !piece.trim().is_empty());
        lines.extend(shown.map(|piece| Line { text: piece.to_owned(), bold }));
    }
    lines
}

#[derive(Default)]
struct Packer {
    messages: Vec<String>,
    html: String,
    used: Size,
}

#[derive(Default, Clone, Copy)]
struct Size {
    units: usize,
    bold_lines: usize,
}

impl Size {
    /// With `lines` added after `gap`, which is left out at the start of a message.
    fn plus(self, gap: &str, lines: &[Line]) -> Self {
        let gaps = if self.units == 0 { 0 } else { gap.len() } + lines.len().saturating_sub(1);
        Self {
            units: self.units + gaps + lines.iter().map(|line| line.text.encode_utf16().count()).sum::<usize>(),
            bold_lines: self.bold_lines + lines.iter().filter(|line| line.bold).count(),
        }
    }

    fn fits(self) -> bool {
        self.units <= MESSAGE_UNITS && self.bold_lines <= MESSAGE_BOLD_LINES
    }
}

impl Packer {
    fn add(&mut self, block: &[Line]) {
        // A block stays whole if it can, and otherwise keeps its first line with its heading.
        let together =
            [block, &block[..block.len().min(2)]].into_iter().find(|part| Size::default().plus("", part).fits());
        if together.is_some_and(|part| !self.used.plus("\n\n", part).fits()) {
            self.finish_message();
        }
        for (index, line) in block.iter().enumerate() {
            let gap = if index == 0 { "\n\n" } else { "\n" };
            if !self.used.plus(gap, std::slice::from_ref(line)).fits() {
                self.finish_message();
            }
            if !self.html.is_empty() {
                self.html += gap;
            }
            self.used = self.used.plus(gap, std::slice::from_ref(line));
            let escaped = escaped(&line.text);
            self.html += &if line.bold { format!("<b>{escaped}</b>") } else { escaped };
        }
    }

    fn finish_message(&mut self) {
        self.used = Size::default();
        if !self.html.is_empty() {
            self.messages.push(std::mem::take(&mut self.html));
        }
    }
}
