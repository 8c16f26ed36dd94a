//! A YAML file as a tree whose nodes know their bytes, built from the parser's events.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, anyhow, ensure};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use crate::flags::text::{self, is_blank, skip, skip_space_and_comments};

/// Aliases can make a short file stand for a vast one. These bound the tree with its aliases written out.
const MOST_NODES: usize = 1_000_000;
const MOST_DEPTH: usize = 128;

#[derive(Clone)]
pub struct Node {
    /// An alias shares this with its anchor.
    pub content: Rc<Content>,
    /// Where its anchor or tag starts, if it has one.
    pub start: usize,
    /// Without anchor and tag. That of an alias is `*name`.
    pub span: Range<usize>,
    /// Where it ends with the blank lines that a block scalar takes in.
    pub end: usize,
    pub tag: Option<Tag>,
    pub is_alias: bool,
    nodes: usize,
    depth: usize,
}

pub enum Content {
    Scalar(String, ScalarStyle),
    List(Vec<Node>),
    Mapping(Mapping),
}

pub struct Mapping {
    /// As written, `<<` too.
    pub members: Vec<Member>,
    pub is_flow: bool,
}

pub struct Member {
    pub key: Node,
    pub value: Node,
    /// False for `{name}` and `? name`.
    pub has_colon: bool,
}

impl Node {
    pub fn mapping(&self) -> Option<&Mapping> {
        match &*self.content {
            Content::Mapping(mapping) => Some(mapping),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &*self.content {
            Content::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

    pub fn style(&self) -> Option<ScalarStyle> {
        match &*self.content {
            Content::Scalar(_, style) => Some(*style),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        let is_bare = self.tag.is_none() && self.style() == Some(ScalarStyle::Plain);
        is_bare && matches!(self.text(), Some("" | "~" | "null" | "Null" | "NULL"))
    }
}

impl Member {
    pub fn is_merge(&self) -> bool {
        self.key.text() == Some("<<") && self.key.style() == Some(ScalarStyle::Plain)
    }
}

impl Mapping {
    pub fn own(&self, name: &str) -> Option<&Member> {
        self.members.iter().rfind(|member| !member.is_merge() && member.key.text() == Some(name))
    }

    /// Its own members and those that `<<` brings in. Of those with one name, the first counts.
    pub fn with_merged(&self) -> Vec<&Member> {
        let (merges, mut members): (Vec<_>, Vec<_>) = self.members.iter().rev().partition(|member| member.is_merge());
        for merge in merges {
            let sources = match &*merge.value.content {
                Content::List(sources) => sources,
                _ => std::slice::from_ref(&merge.value),
            };
            members.extend(sources.iter().filter_map(Node::mapping).flat_map(Self::with_merged));
        }
        members
    }
}

/// The root of each document.
pub fn parse(text: &str) -> anyhow::Result<Vec<Node>> {
    let offsets = text.char_indices().map(|(offset, _)| offset).collect();
    let mut builder =
        Builder { text: text.as_bytes(), offsets, parser: Parser::new_from_str(text), anchors: HashMap::new() };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, span) => documents.push(builder.node(event, span, 0)?),
        }
    }
}

struct Builder<'a> {
    text: &'a [u8],
    /// The parser counts characters. This has the byte of each.
    offsets: Vec<usize>,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> anyhow::Result<(Event<'a>, Range<usize>)> {
        let (event, span) = self.parser.next().context("it ends early; mend it by hand")?.map_err(|cause| {
            anyhow!("it is not valid YAML (line {}: {}); mend it by hand", cause.marker().line(), cause.info())
        })?;
        let byte = |index: usize| self.offsets.get(index).copied().unwrap_or(self.text.len());
        Ok((event, byte(span.start.index())..byte(span.end.index())))
    }

    fn node(&mut self, event: Event<'a>, span: Range<usize>, level: usize) -> anyhow::Result<Node> {
        let text = self.text;
        let line = |at: usize| text::line_number(text, at);
        let too_big = || format!("line {} nests too deeply, or its aliases stand for too much", line(span.start));
        ensure!(level < MOST_DEPTH, too_big());
        let (mut node, anchor, tag) = match event {
            Event::Scalar(value, style, anchor, tag) => {
                (self.scalar(value.into_owned(), style, span.clone()), anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(span.clone(), level)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.mapping(span.clone(), level)?, anchor, tag),
            Event::Alias(anchor) => {
                let circular = || format!("the alias on line {} is inside its own anchor", line(span.start));
                let target = self.anchors.get(&anchor).with_context(circular)?.clone();
                return Ok(Node { start: span.start, end: span.end, span, is_alias: true, ..target });
            }
            _ => return Err(anyhow!("it is not valid YAML (line {}); mend it by hand", line(span.start))),
        };
        ensure!(node.nodes <= MOST_NODES && node.depth <= MOST_DEPTH, too_big());
        node.tag = tag.map(|tag| tag.into_owned());
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    /// The parser's span takes in an anchor and a tag, and the comment after a closing quote.
    fn scalar(&self, value: String, style: ScalarStyle, span: Range<usize>) -> Node {
        let text = &self.text[..span.end];
        let first = after_properties(text, span.start);
        let own = match style {
            ScalarStyle::Plain if value.is_empty() => first..first,
            ScalarStyle::Plain => first..span.end,
            ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted => first..after_closing_quote(text, first),
            ScalarStyle::Literal | ScalarStyle::Folded => text::trim_end(text, first..span.end),
        };
        let header = &text[first..skip(text, first, |byte| b"|>+-123456789".contains(&byte))];
        let keeps_blank_lines = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded) && header.contains(&b'+');
        let mut node = Node::of(Content::Scalar(value, style), span.start, own);
        if keeps_blank_lines && text::line_start(text, span.end) > node.end {
            node.end = text::line_start(text, span.end) - 1;
        }
        node
    }

    fn list(&mut self, opening: Range<usize>, level: usize) -> anyhow::Result<Node> {
        let mut items = Vec::new();
        let closing = loop {
            match self.next()? {
                (Event::SequenceEnd, span) => break span,
                (event, span) => items.push(self.node(event, span, level + 1)?),
            }
        };
        let is_flow = self.bracket(&opening, b'[').is_some();
        let end = match items.last() {
            Some(last) if !is_flow => last.end,
            _ => self.after_bracket(closing.start),
        };
        Ok(Node::of(Content::List(items), opening.start, opening.start.min(end)..end))
    }

    fn mapping(&mut self, opening: Range<usize>, level: usize) -> anyhow::Result<Node> {
        let mut members = Vec::new();
        let closing = loop {
            let key = match self.next()? {
                (Event::MappingEnd, span) => break span,
                (event, span) => self.node(event, span, level + 1)?,
            };
            let (event, span) = self.next()?;
            let mut value = self.node(event, span, level + 1)?;
            let colon = skip_space_and_comments(self.text, key.end);
            let has_colon = self.text.get(colon) == Some(&b':');
            // The parser puts a value that is left out at whatever token is near.
            if value.text().is_some() && value.start == value.span.end {
                value.end = if has_colon { colon + 1 } else { key.end };
                value.start = value.end;
                value.span = value.end..value.end;
            }
            members.push(Member { key, value, has_colon });
        };
        let brace = self.bracket(&opening, b'{');
        let end = match members.last() {
            Some(last) if brace.is_none() => last.value.end,
            _ => self.after_bracket(closing.start),
        };
        let span = brace.unwrap_or(opening.start).min(end)..end;
        Ok(Node::of(Content::Mapping(Mapping { members, is_flow: brace.is_some() }), opening.start, span))
    }

    /// Where the bracket is that opens a flow collection, after any anchor and tag.
    fn bracket(&self, opening: &Range<usize>, bracket: u8) -> Option<usize> {
        let text = &self.text[..opening.end];
        let at = after_properties(text, opening.start);
        (text.get(at) == Some(&bracket)).then_some(at)
    }

    /// The parser can put the end of a flow collection at a comma before its bracket.
    fn after_bracket(&self, closing: usize) -> usize {
        let after_comma = skip(self.text, closing, |byte| byte == b',' || is_blank(byte));
        self.text.len().min(skip_space_and_comments(self.text, after_comma) + 1)
    }
}

impl Node {
    fn of(content: Content, start: usize, span: Range<usize>) -> Self {
        let children: Vec<&Self> = match &content {
            Content::Scalar(..) => Vec::new(),
            Content::List(items) => items.iter().collect(),
            Content::Mapping(mapping) => {
                mapping.members.iter().flat_map(|member| [&member.key, &member.value]).collect()
            }
        };
        let nodes = 1 + children.iter().map(|child| child.nodes).sum::<usize>();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or_default();
        Self { content: Rc::new(content), start, end: span.end, span, tag: None, is_alias: false, nodes, depth }
    }
}

/// Passes over an anchor and a tag.
fn after_properties(text: &[u8], from: usize) -> usize {
    let mut at = from;
    while matches!(text.get(at), Some(b'&' | b'!')) {
        at = skip_space_and_comments(text, skip(text, at, |byte| !byte.is_ascii_whitespace()));
    }
    at
}

fn after_closing_quote(text: &[u8], open: usize) -> usize {
    let mut at = open + 1;
    while at < text.len() {
        match (text[open], &text[at..]) {
            (b'"', [b'\\', ..]) | (b'\'', [b'\'', b'\'', ..]) => at += 2,
            (quote, [byte, ..]) if *byte == quote => return at + 1,
            _ => at += 1,
        }
    }
    text.len()
}
