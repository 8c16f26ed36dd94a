//! A log as a virtual table, so that a job's SQL needs no second copy of it.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::ffi::{CStr, c_int};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use rusqlite::vtab::{
    Context, CreateVTab, Filters, IndexInfo, Module, VTab, VTabConnection, VTabCursor, VTabKind, sqlite3_vtab,
    sqlite3_vtab_cursor,
};
use rusqlite::{Connection, Error, Result, ffi};

use super::blocks::{BLOCK_BYTES, Blocks, Rows};
use super::plan::{self, Wanted};
use crate::sql::{self, budget};

/// About as much as SQLite's own cache holds of a database.
const CACHED_BLOCKS: usize = 128;

/// SQLite must be told that `line` is never null, or it would read every row to find the least.
const DECLARATION: &CStr = c"CREATE TABLE log(line INTEGER PRIMARY KEY NOT NULL, json TEXT NOT NULL)";
const MODULE: Module<Table> = Module::read_only_module();

/// Adds the table `log` to an empty database.
pub fn create(connection: &Connection, schema: &str, blocks: Arc<Blocks>) -> Result<()> {
    let number: u32 =
        connection.query_row("SELECT seq FROM pragma_database_list WHERE name = ?1", [schema], |row| row.get(0))?;
    let module = format!("jsonl_{number}");
    let source = Source { schema: schema.to_owned(), blocks };
    connection.create_module(module.as_str(), &MODULE, Some(AssertUnwindSafe(source)))?;
    // A sort writes its temporary files in pages of the first store's size.
    connection.pragma_update(Some(schema), "page_size", BLOCK_BYTES)?;
    connection.execute_batch(&format!("CREATE VIRTUAL TABLE {}.log USING {module}", sql::quote(schema)))
}

struct Source {
    schema: String,
    blocks: Arc<Blocks>,
}

#[repr(C)]
struct Table {
    base: sqlite3_vtab,
    blocks: Arc<Blocks>,
    /// Each block has one slot, by its number.
    cache: RefCell<Vec<Option<Cached>>>,
    /// The key of each row's text, and its line, in that order. It stands in for the index that SQLite would make
    /// for a join, but makes of no virtual table.
    by_text: OnceCell<Vec<(u64, u64)>>,
}

#[derive(Clone)]
struct Cached {
    block: usize,
    rows: Arc<Rows>,
}

impl Table {
    fn rows(&self, block: usize) -> Result<Arc<Rows>> {
        let slot = &mut self.cache.borrow_mut()[block % CACHED_BLOCKS];
        if let Some(cached) = slot
            && cached.block == block
        {
            return Ok(cached.rows.clone());
        }
        let read = self.blocks.read(&self.blocks.list[block]);
        let rows = Arc::new(read.map_err(|error| Error::ModuleError(format!("{error:#}")))?);
        if rows.text.len() as u64 <= 4 * BLOCK_BYTES {
            *slot = Some(Cached { block, rows: rows.clone() });
        }
        Ok(rows)
    }

    fn with_key(&self, key: u64) -> Result<&[(u64, u64)]> {
        let index = match self.by_text.get() {
            Some(index) => index,
            None => {
                let index = self.index_by_text()?;
                self.by_text.get_or_init(|| index)
            }
        };
        let start = index.partition_point(|(other, _)| *other < key);
        let end = index.partition_point(|(other, _)| *other <= key);
        Ok(&index[start..end])
    }

    fn index_by_text(&self) -> Result<Vec<(u64, u64)>> {
        let bytes = self.blocks.row_count as i64 * size_of::<(u64, u64)>() as i64;
        if !budget::allows_memory(bytes) {
            return Err(Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_NOMEM), None));
        }
        budget::count_memory(bytes);
        let mut index = Vec::with_capacity(self.blocks.row_count as usize);
        for block in 0..self.blocks.list.len() {
            let rows = self.rows(block)?;
            index.extend(rows.list.iter().map(|row| (plan::key(rows.text[row.json.clone()].as_bytes()), row.line)));
        }
        index.sort_unstable();
        Ok(index)
    }
}

// SAFETY: the pointers in `base` are SQLite's, and go from thread to thread only with their connection.
unsafe impl Send for Table {}

// SAFETY: the struct is `repr(C)`, and begins with its base.
unsafe impl VTab for Table {
    type Aux = AssertUnwindSafe<Source>;
    type Cursor<'t> = Cursor<'t>;

    fn connect(
        _: &mut VTabConnection,
        source: Option<&Self::Aux>,
        _module: &str,
        schema: &str,
        _table: &str,
        _arguments: &[&str],
    ) -> Result<(Cow<'static, CStr>, Self)> {
        let blocks = match source {
            Some(source) if source.schema == schema => source.blocks.clone(),
            _ => return Err(Error::ModuleError("one store's table cannot read another store".into())),
        };
        let cache = RefCell::new(vec![None; CACHED_BLOCKS]);
        let table = Self { base: sqlite3_vtab::default(), blocks, cache, by_text: OnceCell::new() };
        Ok((DECLARATION.into(), table))
    }

    fn best_index(&self, info: &mut IndexInfo) -> Result<bool> {
        plan::choose(info)?;
        Ok(true)
    }

    fn open(&self) -> Result<Cursor<'_>> {
        let base = sqlite3_vtab_cursor::default();
        Ok(Cursor { base, table: self, walk: Walk::Ended, block: None, rows: Arc::default(), index: 0 })
    }
}

impl CreateVTab for Table {
    const KIND: VTabKind = VTabKind::Default;
}

#[derive(Clone, Copy)]
enum Walk<'t> {
    Rising { last: u64 },
    Falling { first: u64 },
    Listed { rest: &'t [(u64, u64)] },
    Ended,
}

#[repr(C)]
struct Cursor<'t> {
    base: sqlite3_vtab_cursor,
    table: &'t Table,
    walk: Walk<'t>,
    /// The block that `rows` are of.
    block: Option<usize>,
    rows: Arc<Rows>,
    /// Of the current row, in `rows`.
    index: usize,
}

impl Cursor<'_> {
    fn line(&self) -> u64 {
        self.rows.list[self.index].line
    }

    fn enter(&mut self, block: usize) -> Result<()> {
        if self.block != Some(block) {
            self.rows = self.table.rows(block)?;
            self.block = Some(block);
        }
        Ok(())
    }

    /// Goes to the first row at or after the line.
    fn seek_from(&mut self, line: u64) -> Result<()> {
        let blocks = &self.table.blocks.list;
        let block = blocks.partition_point(|block| block.last_line < line);
        if block == blocks.len() {
            self.walk = Walk::Ended;
            return Ok(());
        }
        self.enter(block)?;
        self.index = self.rows.list.partition_point(|row| row.line < line);
        Ok(())
    }

    /// Goes to the last row at or before the line.
    fn seek_up_to(&mut self, line: u64) -> Result<()> {
        let begun = self.table.blocks.list.partition_point(|block| block.first_line <= line);
        if begun == 0 {
            self.walk = Walk::Ended;
            return Ok(());
        }
        self.enter(begun - 1)?;
        self.index = self.rows.list.partition_point(|row| row.line <= line) - 1;
        Ok(())
    }
}

// SAFETY: the struct is `repr(C)`, and begins with its base.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(&mut self, _: c_int, plan: Option<&CStr>, arguments: &Filters<'_>) -> Result<()> {
        let plan = plan.unwrap_or_default().to_str()?;
        match Wanted::of(plan, arguments.iter()) {
            Wanted::Rising(lines) => {
                self.walk = Walk::Rising { last: *lines.end() };
                self.seek_from(*lines.start())
            }
            Wanted::Falling(lines) => {
                self.walk = Walk::Falling { first: *lines.start() };
                self.seek_up_to(*lines.end())
            }
            Wanted::Keyed(key) => {
                self.walk = Walk::Listed { rest: self.table.with_key(key)? };
                self.next()
            }
        }
    }

    fn next(&mut self) -> Result<()> {
        match self.walk {
            Walk::Rising { last } if self.line() >= last => self.walk = Walk::Ended,
            Walk::Rising { .. } if self.index + 1 < self.rows.list.len() => self.index += 1,
            Walk::Rising { .. } => self.seek_from(self.line() + 1)?,
            Walk::Falling { first } if self.line() <= first => self.walk = Walk::Ended,
            Walk::Falling { .. } if self.index > 0 => self.index -= 1,
            Walk::Falling { .. } => self.seek_up_to(self.line() - 1)?,
            Walk::Listed { rest: [(_, line), rest @ ..] } => {
                self.walk = Walk::Listed { rest };
                self.seek_from(*line)?;
            }
            Walk::Listed { rest: [] } | Walk::Ended => self.walk = Walk::Ended,
        }
        Ok(())
    }

    fn eof(&self) -> bool {
        match self.walk {
            Walk::Rising { last } => self.line() > last,
            Walk::Falling { first } => self.line() < first,
            Walk::Listed { .. } => false,
            Walk::Ended => true,
        }
    }

    fn column(&self, context: &mut Context, column: c_int) -> Result<()> {
        let row = &self.rows.list[self.index];
        if column == plan::LINE {
            context.set_result(row.line as i64)
        } else {
            context.set_result(&self.rows.text[row.json.clone()])
        }
    }

    fn rowid(&self) -> Result<i64> {
        Ok(self.line() as i64)
    }
}
