//! The files that the analyzer writes.

mod chrome;
mod csv;
mod json;
mod perfetto;
mod protobuf;
mod tracks;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuprof_format::read::Reader;

use crate::arguments::Arguments;
use crate::selection::Selection;
use crate::tables::TABLES;

pub type Output = BufWriter<File>;

const BUFFER_BYTES: usize = 1 << 20;

pub struct Outputs<'a> {
    arguments: &'a Arguments,
    /// The folder and the start of each name.
    prefix: OsString,
}

impl<'a> Outputs<'a> {
    /// Fails at once if the files could not be written, rather than after the analysis.
    pub fn new(arguments: &'a Arguments) -> Result<Self> {
        let stem = Path::new(arguments.trace.file_stem().unwrap_or_default());
        let prefix =
            arguments.output_directory.join(arguments.output_file.as_deref().unwrap_or(stem));
        let outputs =
            Self { arguments, prefix: prefix.strip_prefix(".").unwrap_or(&prefix).into() };
        if !outputs.is_empty() {
            let folder = prefix.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
            let probe = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
            probe.map_err(|error| {
                anyhow::anyhow!(
                    "cannot write in {}: {}; choose another folder with -d",
                    folder.display(),
                    error.kind()
                )
            })?;
        }
        Ok(outputs)
    }

    pub fn is_empty(&self) -> bool {
        let Arguments { csv, json, perfetto, chrome, .. } = *self.arguments;
        !(csv || json || perfetto || chrome)
    }

    /// Returns the paths written.
    pub fn write(&self, selection: &Selection) -> Result<Vec<PathBuf>> {
        let (timeline, mut written) = (selection.timeline, Vec::new());
        let mut file = |suffix: &str,
                        cost: u64,
                        write: &dyn Fn(&mut Output) -> Result<()>|
         -> Result<()> {
            let path = PathBuf::from(
                [&self.prefix, &suffix.into()]
                    .into_iter()
                    .map(OsString::as_os_str)
                    .collect::<OsString>(),
            );
            timeline.progress().stage(format!("writing {}", suffix.trim_start_matches('_')), cost);
            self.write_file(&path, |output| {
                write(output).and_then(|()| Ok(timeline.scratch.check()?))
            })?;
            written.push(path);
            Ok(())
        };
        if self.arguments.csv {
            for table in &TABLES {
                file(&format!("_{}.csv", table.name), (table.cost)(timeline), &|output| {
                    csv::write(table, selection, output)
                })?;
            }
        }
        if self.arguments.json {
            file(".json", TABLES.iter().map(|table| (table.cost)(timeline)).sum(), &|output| {
                json::write(selection, output)
            })?;
        }
        if self.arguments.perfetto {
            file(".pftrace", tracks::cost(timeline), &|output| {
                Ok(perfetto::write(selection, output)?)
            })?;
        }
        if self.arguments.chrome {
            file(".trace.json", tracks::cost(timeline), &|output| {
                Ok(chrome::write(selection, output)?)
            })?;
        }
        Ok(written)
    }

    /// Leaves no half-written file behind.
    fn write_file(&self, path: &Path, write: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
        let identity =
            |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
        ensure!(
            identity(path) != identity(&self.arguments.trace),
            "{} is the trace itself; choose another name with -o",
            path.display()
        );
        let unwritable = || format!("cannot write {}", path.display());
        let mut output =
            BufWriter::with_capacity(BUFFER_BYTES, File::create(path).with_context(unwritable)?);
        let result = write(&mut output).and_then(|()| Ok(output.flush()?));
        result.inspect_err(|_| drop(fs::remove_file(path))).with_context(unwritable)
    }

    pub fn snapshot(&self, reader: &Reader, path: &Path) -> Result<()> {
        ensure!(
            !path.exists(),
            "{} exists, and a trace is never overwritten; choose another name",
            path.display()
        );
        let unwritable = || format!("cannot write {}", path.display());
        let file = gpuprof_format::ring::create_private(path).with_context(unwritable)?;
        reader
            .snapshot(&file)
            .inspect_err(|_| drop(fs::remove_file(path)))
            .with_context(unwritable)?;
        crate::say(format_args!("wrote {}", path.display()));
        Ok(())
    }
}
