//! Turns rows into polars frames, a batch at a time.

use std::borrow::Cow;

use anyhow::Result;
use itertools::Itertools;
use polars::prelude::{
    BooleanChunked, Column, DataFrame, Float64Chunked, Int64Chunked, IntoColumn, NewChunkedArray,
    StringChunkedBuilder,
};

/// Receives a table's frames. The first comes even if the table is empty.
pub type Sink<'a> = dyn FnMut(DataFrame) -> Result<()> + 'a;

/// The columns of one batch of rows.
pub struct Columns<'r, R> {
    rows: &'r [R],
    columns: Vec<Column>,
}

impl<'r, R> Columns<'r, R> {
    pub fn integer<T: TryInto<i64>>(&mut self, name: &str, value: impl Fn(&R) -> Option<T>) {
        let values = self.rows.iter().map(|row| value(row)?.try_into().ok());
        self.columns.push(Int64Chunked::from_iter_options(name.into(), values).into_column());
    }

    pub fn float(&mut self, name: &str, value: impl Fn(&R) -> Option<f64>) {
        let values = self.rows.iter().map(|row| value(row).filter(|value| value.is_finite()));
        self.columns.push(Float64Chunked::from_iter_options(name.into(), values).into_column());
    }

    pub fn boolean(&mut self, name: &str, value: impl Fn(&R) -> Option<bool>) {
        self.columns.push(
            BooleanChunked::from_iter_options(name.into(), self.rows.iter().map(value))
                .into_column(),
        );
    }

    /// An empty text is an unknown one.
    pub fn text<'t, T: Into<Cow<'t, str>>>(
        &mut self,
        name: &str,
        value: impl Fn(&'r R) -> Option<T>,
    ) {
        let mut builder = StringChunkedBuilder::new(name.into(), self.rows.len());
        for row in self.rows {
            builder.append_option(value(row).map(Into::into).filter(|text| !text.is_empty()));
        }
        self.columns.push(builder.finish().into_column());
    }
}

/// Gives `sink` frames of at most `batch_rows` rows, whose columns `define` makes.
pub fn emit<R>(
    rows: impl Iterator<Item = R>,
    batch_rows: usize,
    sink: &mut Sink,
    define: impl Fn(&mut Columns<R>),
) -> Result<()> {
    let mut rows = rows.peekable();
    loop {
        let batch = rows.by_ref().take(batch_rows).collect_vec();
        let mut columns = Columns { rows: &batch, columns: Vec::new() };
        define(&mut columns);
        sink(DataFrame::new(batch.len(), columns.columns)?)?;
        if rows.peek().is_none() {
            return Ok(());
        }
    }
}
