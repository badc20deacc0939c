//! `gpuprof-run`: starts a program with the library preloaded, samples its counters, and ends as
//! it ends.

mod arguments;
mod environment;
mod library;
mod output;
mod program;
mod sampler;
mod supervise;
mod witness;

use std::io::Write;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use gpuprof_bindings::linux::BlockedSignals;
use gpuprof_format::catalog::{Ending, Entry, Run};
use gpuprof_format::ring::{Earlier, NewTrace, Trace};
use gpuprof_format::settings;

use arguments::Arguments;
use program::CannotStart;
use sampler::Sampler;

/// Our own failure, as `env` and `timeout` report theirs.
const FAILURE: u8 = 125;

/// Runs the command. `library` is the contents of `libgpuprof.so`.
pub fn main(library: &[u8]) -> ExitCode {
    run(&Arguments::parse(), library).unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref().map_or(FAILURE, CannotStart::exit_status))
    })
}

/// Unlike `eprintln!`, it survives a closed standard error.
fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("gpuprof-run: {message}\n").as_bytes());
}

fn run(arguments: &Arguments, library: &[u8]) -> Result<ExitCode> {
    let library = library::install(library)?;
    let path = output::path(arguments.output.as_deref())?;
    let Some((program, program_arguments)) = arguments.command.split_first() else {
        std::io::stdout().write_all(&environment::as_shell(environment::variables(
            arguments, &library, &path,
        )))?;
        return Ok(ExitCode::SUCCESS);
    };
    let obstacle = program::inspect(program)?;
    let run_id = settings::new_run_id();
    let trace = Arc::new(start_trace(arguments, run_id, &path)?);
    if let Some(obstacle) = obstacle {
        say(&obstacle);
        trace.define(&Entry::Notice(obstacle));
    }
    trace.set_paused(arguments.delay.is_some());

    let mut command = Command::new(program);
    command.args(program_arguments);
    command.envs(environment::variables(arguments, &library, trace.path()));
    command.env(settings::RUN, format!("{run_id:x}"));
    let signals = BlockedSignals::block();
    signals.stand_in_for(&mut command);
    let pid = command.spawn().map_err(|error| CannotStart::new(program, error))?.id();
    let sampler = Sampler::start(trace.clone(), arguments, pid);
    let ending = supervise::until_exit(pid, &signals)?;
    trace.define(&Entry::Ended { pid, at: trace.clock().now(), how: ending });
    sampler.finish();
    supervise::reap(pid);
    report(arguments, &trace);
    Ok(match ending {
        Ending::Exited(status) => ExitCode::from(status as u8),
        Ending::Killed(signal) => supervise::die_by(signal, &signals),
    })
}

fn start_trace(arguments: &Arguments, run_id: u64, path: &std::path::Path) -> Result<Trace> {
    let new = NewTrace {
        run_id,
        ring_bytes: arguments.ring,
        overwrite: arguments.overwrite,
        run: Run::here(arguments.command.iter().cloned(), arguments.window()),
    };
    let shown = path.display();
    let placed = new
        .place(path)
        .map_err(|error| anyhow::anyhow!("{error}; choose another place with --output"));
    let placed = placed.with_context(|| format!("cannot write {shown}"))?;
    match placed.earlier {
        Some(Earlier::Renamed(kept)) => {
            say(format_args!("the earlier {shown} is now {}", output::shown(&kept)))
        }
        Some(Earlier::InUse) => {
            say(format_args!(
                "another run is writing {shown}, so this one writes {}",
                output::shown(placed.trace.path())
            ));
        }
        None => {}
    }
    Ok(placed.trace)
}

fn report(arguments: &Arguments, trace: &Trace) {
    if trace.lost() > 0 {
        let remedy = if arguments.ring.is_some() {
            "give a larger --ring"
        } else {
            "free disk space, raise `ulimit -f` or use --ring"
        };
        say(format_args!("{} records were lost for lack of room; {remedy}", trace.lost()));
    }
    if !arguments.quiet {
        say(format_args!("to read the trace: gpuprof-analyze {}", output::shown(trace.path())));
    }
}
