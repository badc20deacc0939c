//! Turns rows into columns, a batch at a time and on several threads.

use std::borrow::Cow;
use std::hash::Hash;
use std::marker::PhantomData;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::parallel::{self, Turn};

/// Stands for an integer that is not known. For floats that is NaN.
pub const UNKNOWN: i64 = i64::MIN;

/// Receives a table's batches. The first comes even if the table is empty.
#[derive(Clone, Copy)]
pub struct Sink<'a> {
    pub batch_rows: usize,
    /// No more rows than this come. With none, the table is not even worked out.
    pub limit: usize,
    /// What is added to each point in time.
    pub origin: i64,
    /// It is called on several threads at once, and waits for its turn where order matters.
    pub take: &'a (dyn Fn(Batch, &Turn) -> Result<()> + Sync),
}

impl<'a> Sink<'a> {
    pub fn new(batch_rows: usize, take: &'a (dyn Fn(Batch, &Turn) -> Result<()> + Sync)) -> Self {
        Self { batch_rows, limit: usize::MAX, origin: 0, take }
    }
}

pub struct Batch<'a> {
    pub rows: usize,
    pub columns: Vec<Column<'a>>,
}

pub struct Column<'a> {
    pub name: String,
    pub cells: Cells<'a>,
}

pub enum Cells<'a> {
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Booleans(Vec<Option<bool>>),
    /// Each row's index into `texts`, so that a long name is escaped or copied once per batch.
    Texts {
        indices: Vec<u32>,
        texts: Vec<Option<Cow<'a, str>>>,
    },
}

/// Makes the columns of one batch of rows.
pub struct Columns<'a, 't, R> {
    /// What texts are borrowed from outlives the batch.
    texts: PhantomData<&'a &'t ()>,
    rows: &'a [R],
    origin: i64,
    columns: Vec<Column<'a>>,
}

impl<'a, R> Columns<'a, '_, R> {
    fn add(&mut self, name: &str, cells: Cells<'a>) {
        self.columns.push(Column { name: name.into(), cells });
    }

    pub fn integer<T: TryInto<i64>>(&mut self, name: &str, value: impl Fn(&R) -> Option<T>) {
        let values = self.rows.iter().map(|row| cell(value(row)));
        self.add(name, Cells::Integers(values.collect()));
    }

    /// A point on the timeline.
    pub fn time(&mut self, name: &str, value: impl Fn(&R) -> Option<i64>) {
        let origin = self.origin;
        self.integer(name, |row| value(row)?.checked_add(origin));
    }

    pub fn float(&mut self, name: &str, value: impl Fn(&R) -> Option<f64>) {
        let values = self
            .rows
            .iter()
            .map(|row| value(row).filter(|value| value.is_finite()).unwrap_or(f64::NAN));
        self.add(name, Cells::Floats(values.collect()));
    }

    pub fn boolean(&mut self, name: &str, value: impl Fn(&R) -> Option<bool>) {
        self.add(name, Cells::Booleans(self.rows.iter().map(value).collect()));
    }

    /// An empty text is an unknown one.
    pub fn text(&mut self, name: &str, value: impl Fn(&'a R) -> Option<&'a str>) {
        let address = |row| value(row).map_or((0, 0), |text| (text.as_ptr().addr(), text.len()));
        self.text_by(name, address, &value);
    }

    /// For a text that takes work to make: rows with the same key have the same text.
    pub fn text_by<K: Copy + Eq + Hash, T: Into<Cow<'a, str>>>(
        &mut self,
        name: &str,
        key: impl Fn(&'a R) -> K,
        value: impl Fn(&'a R) -> Option<T>,
    ) {
        let text = |row| value(row).map(Into::into).filter(|text: &Cow<str>| !text.is_empty());
        let (indices, texts) = self.distinct(key, text);
        self.add(name, Cells::Texts { indices, texts });
    }

    /// The value for each distinct key, and each row's index into those.
    pub fn distinct<K: Copy + Eq + Hash, V>(
        &self,
        key: impl Fn(&'a R) -> K,
        value: impl Fn(&'a R) -> V,
    ) -> (Vec<u32>, Vec<V>) {
        let (mut values, mut known, mut latest) = (Vec::new(), FxHashMap::default(), None);
        let index = |row| match (latest, key(row)) {
            (Some((latest, index)), key) if latest == key => index,
            (_, key) => {
                let index = *known.entry(key).or_insert_with(|| {
                    values.push(value(row));
                    values.len() as u32 - 1
                });
                latest.insert((key, index)).1
            }
        };
        (self.rows.iter().map(index).collect(), values)
    }

    /// An integer column from what [`distinct`](Self::distinct) gave.
    pub fn looked_up<T: TryInto<i64>>(
        &mut self,
        name: &str,
        indices: &[u32],
        values: impl Iterator<Item = Option<T>>,
    ) {
        let values: Vec<_> = values.map(cell).collect();
        self.add(
            name,
            Cells::Integers(indices.iter().map(|&index| values[index as usize]).collect()),
        );
    }
}

#[inline]
fn cell(value: Option<impl TryInto<i64>>) -> i64 {
    value.and_then(|value| value.try_into().ok()).unwrap_or(UNKNOWN)
}

/// Gives `sink` the rows in batches, whose columns `define` makes.
pub fn emit<'t, R: 't, I: Iterator<Item = R> + Send>(
    sink: Sink,
    rows: impl FnOnce() -> I,
    define: impl Fn(&mut Columns<'_, 't, R>) + Sync,
) -> Result<()> {
    let work = |rows: &[R], turn: &Turn| {
        let mut columns =
            Columns { texts: PhantomData, rows, origin: sink.origin, columns: Vec::new() };
        define(&mut columns);
        (sink.take)(Batch { rows: rows.len(), columns: columns.columns }, turn)
    };
    match sink.limit {
        0 => parallel::in_batches(std::iter::empty(), 1, work),
        limit => parallel::in_batches(rows().take(limit), sink.batch_rows, work),
    }
}
