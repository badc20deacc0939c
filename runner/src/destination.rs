//! Where the trace is recorded, and where it ends up.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use gpuprof_format::catalog::Run;
use gpuprof_format::ring::{Earlier, NewTrace, Trace};

use crate::arguments::Arguments;
use crate::output::shown;
use crate::say;
use crate::spool::{self, Spool};

pub struct Destination {
    pub trace: Arc<Trace>,
    /// Where the user will find it.
    pub path: PathBuf,
    /// If it is recorded elsewhere, what copies it there.
    pub spool: Option<Spool>,
}

impl Destination {
    pub fn open(arguments: &Arguments, run_id: u64, wanted: &Path) -> Result<Self> {
        let new = NewTrace {
            run_id,
            ring_bytes: arguments.ring,
            overwrite: arguments.overwrite,
            run: Run::here(arguments.command.iter().cloned(), arguments.window()),
        };
        let unwritable = |error| {
            anyhow!("cannot write {}: {error}; choose another place with --output", shown(wanted))
        };
        let (destination, earlier) =
            match arguments.spool_dir.clone().or_else(|| spool::folder_for(wanted)) {
                None => {
                    let placed = new.place(wanted).map_err(unwritable)?;
                    (
                        Self {
                            path: placed.trace.path().into(),
                            trace: placed.trace.into(),
                            spool: None,
                        },
                        placed.earlier,
                    )
                }
                Some(folder) => {
                    let unusable = |error| {
                        anyhow!(
                            "cannot record in {}: {error}; choose another folder with --spool-dir",
                            shown(&folder)
                        )
                    };
                    let trace = new
                        .place(&folder.join(format!("gpuprof-{run_id:016x}.bin")))
                        .map_err(unusable)?
                        .trace;
                    let placed = new
                        .place_copy(wanted)
                        .inspect_err(|_| drop(std::fs::remove_file(trace.path())));
                    let (copy, path, earlier) = placed.map_err(unwritable)?;
                    let spool = Spool::new(&trace, copy, &path).map_err(unwritable)?;
                    (Self { trace: trace.into(), path, spool: Some(spool) }, earlier)
                }
            };
        match earlier {
            Some(Earlier::Renamed(kept)) => {
                say(format_args!("the earlier {} is now {}", shown(wanted), shown(&kept)))
            }
            Some(Earlier::InUse) => say(format_args!(
                "another run is writing {}, so this one writes {}",
                shown(wanted),
                shown(&destination.path)
            )),
            Some(Earlier::Foreign) => say(format_args!(
                "{} is not a trace and is left alone, so this run writes {}",
                shown(wanted),
                shown(&destination.path)
            )),
            None => {}
        }
        Ok(destination)
    }
}
