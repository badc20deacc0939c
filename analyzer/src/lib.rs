//! `gpuprof-analyze`: everything that happens after recording.
//!
//! ```text
//! load (decode, correlate) -> timeline (align, select) -> join -> tables -> write
//!                                                              \-> summary
//! ```

mod agents;
mod align;
mod arguments;
mod catalog;
mod demangle;
mod intern;
mod join;
mod load;
mod memory;
mod progress;
mod rows;
mod selection;
mod spool;
mod statistics;
mod summary;
mod tables;
mod timeline;
mod write;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use gpuprof_format::read::Reader;

use arguments::Arguments;
use selection::Selection;

/// Runs the command.
pub fn main() -> ExitCode {
    let result = if demangle::is_helper() {
        demangle::serve().map_err(Into::into)
    } else {
        run(&Arguments::parse())
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            say(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "gpuprof-analyze: {}", summary::printable(&message.to_string()));
}

fn run(arguments: &Arguments) -> Result<()> {
    let unreadable = || format!("cannot read {}", arguments.trace.display());
    let reader = Reader::open(&arguments.trace).with_context(unreadable)?;
    let outputs = write::Outputs::new(arguments)?;
    if let Some(path) = &arguments.snapshot {
        outputs.snapshot(&reader, path)?;
        if outputs.is_empty() {
            return Ok(());
        }
    }
    let timeline = load::timeline(reader).with_context(unreadable)?;
    let selection = Selection::new(arguments, &timeline)?;
    if outputs.is_empty() {
        let summary = summary::render(&selection, &arguments.trace);
        timeline.finish()?;
        return Ok(io::stdout().write_all(summary.as_bytes())?);
    }
    let written = outputs.write(&selection)?;
    timeline.finish()?;
    timeline.warnings().iter().for_each(say);
    written.iter().for_each(|path| say(format_args!("wrote {}", path.display())));
    Ok(())
}
