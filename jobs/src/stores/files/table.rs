//! A store of files as a virtual table, so that a job's SQL needs no second copy of it.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::ffi::{CStr, CString, c_int};
use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use rusqlite::vtab::{
    Context, CreateVTab, Filters, IndexInfo, Module, VTab, VTabConnection, VTabCursor, VTabKind, sqlite3_vtab,
    sqlite3_vtab_cursor,
};
use rusqlite::{Connection, Error, Result, ffi};

use super::index::{About, BLOCK_BYTES, Index, IndexedFile, Rows};
use super::plan::{self, Wanted};
use super::records;
use crate::sql::{self, budget};
use crate::stores::Image;

pub const NAME: &str = "log";
/// About as much as SQLite's own cache holds of a database.
const CACHED_BLOCKS: usize = 128;
const MODULE: Module<Table> = Module::read_only_module();

/// Adds the table to an empty database.
pub fn create(connection: &Connection, schema: &str, image: Arc<dyn Image>, index: Arc<Index>) -> Result<()> {
    let number: u32 =
        connection.query_row("SELECT seq FROM pragma_database_list WHERE name = ?1", [schema], |row| row.get(0))?;
    let module = format!("files_{number}");
    let source = Source { schema: schema.to_owned(), image, index };
    connection.create_module(module.as_str(), &MODULE, Some(AssertUnwindSafe(source)))?;
    // A sort writes its temporary files in pages of the first store's size.
    connection.pragma_update(Some(schema), "page_size", BLOCK_BYTES)?;
    connection.execute_batch(&format!("CREATE VIRTUAL TABLE {}.{NAME} USING {module}", sql::quote(schema)))
}

fn failure(error: anyhow::Error) -> Error {
    Error::ModuleError(format!("{error:#}"))
}

struct Source {
    schema: String,
    image: Arc<dyn Image>,
    index: Arc<Index>,
}

/// Pairs of a key and a number, in order. They stand in for the index that SQLite would make for a join, but makes of
/// no virtual table.
struct Keyed(Vec<(u64, u64)>);

impl Keyed {
    fn new(mut pairs: Vec<(u64, u64)>) -> Self {
        pairs.sort_unstable();
        Self(pairs)
    }

    fn with(&self, key: u64) -> impl Iterator<Item = u64> {
        let start = self.0.partition_point(|(other, _)| *other < key);
        self.0[start..].iter().take_while(move |(other, _)| *other == key).map(|(_, number)| *number)
    }
}

#[repr(C)]
struct Table {
    base: sqlite3_vtab,
    image: Arc<dyn Image>,
    index: Arc<Index>,
    /// Each block has one slot, by its number.
    cache: RefCell<Vec<Option<Cached>>>,
    /// Rowids.
    by_text: OnceCell<Keyed>,
    /// The numbers of files.
    by_name: OnceCell<Keyed>,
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
        let rows = Arc::new(self.index.read(&*self.image, &self.index.blocks[block]).map_err(failure)?);
        if rows.text.len() as u64 <= 4 * BLOCK_BYTES {
            *slot = Some(Cached { block, rows: rows.clone() });
        }
        Ok(rows)
    }

    fn by_text(&self) -> Result<&Keyed> {
        if let Some(keyed) = self.by_text.get() {
            return Ok(keyed);
        }
        let bytes = self.index.row_count() as i64 * size_of::<(u64, u64)>() as i64;
        if !budget::allows_memory(bytes) {
            return Err(Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_NOMEM), None));
        }
        budget::count_memory(bytes);
        let mut pairs = Vec::with_capacity(self.index.row_count() as usize);
        for block in 0..self.index.blocks.len() {
            let rows = self.rows(block)?;
            pairs.extend(rows.list.iter().map(|row| (plan::key(rows.text[row.text.clone()].as_bytes()), row.rowid)));
        }
        Ok(self.by_text.get_or_init(|| Keyed::new(pairs)))
    }

    fn by_name(&self) -> Result<&Keyed> {
        if let Some(keyed) = self.by_name.get() {
            return Ok(keyed);
        }
        let numbered = self.index.files.iter().zip(0..);
        let pairs = numbered.map(|(file, number)| Ok((plan::key(about(file)?.name.as_bytes()), number)));
        let pairs = pairs.collect::<Result<_>>()?;
        Ok(self.by_name.get_or_init(|| Keyed::new(pairs)))
    }

    /// Adds the runs of rowids among which the wanted rows are, rising.
    fn find(&self, wanted: &Wanted, runs: &mut Vec<RangeInclusive<u64>>) -> Result<()> {
        let files = &self.index.files;
        let of_file = |file: &IndexedFile| {
            let rowids = file.rowids(&wanted.lines);
            *rowids.start().max(wanted.rowids.start())..=*rowids.end().min(wanted.rowids.end())
        };
        if let Some(key) = wanted.text {
            runs.extend(self.by_text()?.with(key).map(|rowid| rowid..=rowid));
        } else if let Some(key) = wanted.file {
            runs.extend(self.by_name()?.with(key).map(|number| of_file(&files[number as usize])));
        } else if wanted.lines != Wanted::ANY {
            runs.extend(files.iter().map(of_file));
        } else {
            runs.push(wanted.rowids.clone());
        }
        runs.retain(|run| !run.is_empty());
        Ok(())
    }
}

fn about(file: &IndexedFile) -> Result<&About> {
    let lack = "this snapshot has no `file` or `modified`, since an earlier agent sent it; upgrade the agent";
    file.about.as_ref().ok_or_else(|| Error::ModuleError(lack.into()))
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
        let Some(source) = source.filter(|source| source.schema == schema) else {
            return Err(Error::ModuleError("one store's table cannot read another store".into()));
        };
        let column = records::syntax_of(source.index.format).map_err(failure)?.column;
        // SQLite must be told that `line` is never null, or it would read every row to find the least.
        let declaration = format!(
            "CREATE TABLE x(line INTEGER NOT NULL, {column} TEXT NOT NULL, file TEXT HIDDEN, modified INTEGER HIDDEN)"
        );
        let table = Self {
            base: sqlite3_vtab::default(),
            image: source.image.clone(),
            index: source.index.clone(),
            cache: RefCell::new(vec![None; CACHED_BLOCKS]),
            by_text: OnceCell::new(),
            by_name: OnceCell::new(),
        };
        Ok((CString::new(declaration)?.into(), table))
    }

    fn best_index(&self, info: &mut IndexInfo) -> Result<bool> {
        plan::choose(info, self.index.files.len())?;
        Ok(true)
    }

    fn open(&self) -> Result<Cursor<'_>> {
        let base = sqlite3_vtab_cursor::default();
        Ok(Cursor { base, table: self, runs: Vec::new(), falling: false, block: None, rows: Arc::default(), row: 0 })
    }
}

impl CreateVTab for Table {
    const KIND: VTabKind = VTabKind::Default;
}

#[repr(C)]
struct Cursor<'t> {
    base: sqlite3_vtab_cursor,
    table: &'t Table,
    /// The runs of rowids that are left, from the last to the current one.
    runs: Vec<RangeInclusive<u64>>,
    falling: bool,
    /// The block that `rows` are of.
    block: Option<usize>,
    rows: Arc<Rows>,
    /// The current one, in `rows`.
    row: usize,
}

impl Cursor<'_> {
    fn current(&self) -> u64 {
        self.rows.list[self.row].rowid
    }

    fn file(&self) -> &IndexedFile {
        let index = &self.table.index;
        &index.files[index.blocks[self.block.unwrap_or_default()].file]
    }

    fn enter(&mut self, block: usize) -> Result<()> {
        if self.block != Some(block) {
            self.rows = self.table.rows(block)?;
            self.block = Some(block);
        }
        Ok(())
    }

    /// Goes to the run's first row, in the cursor's direction. Says whether it has one.
    fn seek(&mut self, run: &RangeInclusive<u64>) -> Result<bool> {
        let table = self.table;
        let blocks = &table.index.blocks;
        if self.falling {
            let begun = blocks.partition_point(|block| block.first_rowid <= *run.end());
            if begun == 0 || blocks[begun - 1].last_rowid < *run.start() {
                return Ok(false);
            }
            self.enter(begun - 1)?;
            self.row = self.rows.list.partition_point(|row| row.rowid <= *run.end()) - 1;
        } else {
            let passed = blocks.partition_point(|block| block.last_rowid < *run.start());
            if blocks.get(passed).is_none_or(|block| block.first_rowid > *run.end()) {
                return Ok(false);
            }
            self.enter(passed)?;
            self.row = self.rows.list.partition_point(|row| row.rowid < *run.start());
        }
        Ok(run.contains(&self.current()))
    }

    /// Goes to the first row of the first run that has one.
    fn settle(&mut self) -> Result<()> {
        while let Some(run) = self.runs.last().cloned() {
            if !run.is_empty() && self.seek(&run)? {
                break;
            }
            self.runs.pop();
        }
        Ok(())
    }
}

// SAFETY: the struct is `repr(C)`, and begins with its base.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(&mut self, _: c_int, plan: Option<&CStr>, arguments: &Filters<'_>) -> Result<()> {
        self.runs.clear();
        let Some(wanted) = Wanted::of(plan.unwrap_or_default().to_str()?, arguments.iter()) else { return Ok(()) };
        self.table.find(&wanted, &mut self.runs)?;
        self.falling = wanted.falling;
        if !self.falling {
            self.runs.reverse();
        }
        self.settle()
    }

    fn next(&mut self) -> Result<()> {
        let current = self.current();
        let Some(run) = self.runs.last_mut() else { return Ok(()) };
        let neighbour = if self.falling { self.row.wrapping_sub(1) } else { self.row + 1 };
        if self.rows.list.get(neighbour).is_some_and(|row| run.contains(&row.rowid)) {
            self.row = neighbour;
            return Ok(());
        }
        *run = if self.falling { *run.start()..=current - 1 } else { current + 1..=*run.end() };
        self.settle()
    }

    fn eof(&self) -> bool {
        self.runs.is_empty()
    }

    fn column(&self, context: &mut Context, column: c_int) -> Result<()> {
        let row = &self.rows.list[self.row];
        match column {
            plan::LINE => context.set_result((row.rowid - self.file().lines_before) as i64),
            plan::TEXT => context.set_result(&self.rows.text[row.text.clone()]),
            plan::FILE => context.set_result(about(self.file())?.name.as_str()),
            _ => context.set_result(about(self.file())?.modified),
        }
    }

    fn rowid(&self) -> Result<i64> {
        Ok(self.current() as i64)
    }
}
