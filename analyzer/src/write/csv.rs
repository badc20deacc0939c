//! A table as CSV.

use std::borrow::Cow;

use anyhow::Result;
use polars::prelude::{ChunkApply, Column, CsvWriter, DataFrame, IntoColumn, SerWriter};

use super::Output;
use crate::selection::Selection;
use crate::tables::Table;

pub fn write(table: &Table, selection: &Selection, output: &mut Output) -> Result<()> {
    let mut first = true;
    (table.emit)(selection, &mut |frame| {
        let mut frame =
            DataFrame::new(frame.height(), frame.columns().iter().map(without_formulas).collect())?;
        let writer = CsvWriter::new(&mut *output).include_header(std::mem::take(&mut first));
        Ok(writer.with_float_scientific(Some(false)).finish(&mut frame)?)
    })
}

/// A spreadsheet would run a name that starts like a formula, unless an apostrophe comes first.
fn without_formulas(column: &Column) -> Column {
    let is_formula = |text: &str| text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    match column.str() {
        Ok(texts) if texts.iter().flatten().any(is_formula) => texts
            .apply_values(|text| {
                if is_formula(text) { Cow::Owned(format!("'{text}")) } else { text.into() }
            })
            .into_column(),
        _ => column.clone(),
    }
}
