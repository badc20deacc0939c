//! `gpuprof-run`: starts a program with the library preloaded, samples its counters, and ends as
//! it ends.

mod arguments;
mod destination;
mod environment;
mod library;
mod output;
mod program;
mod sampler;
mod spool;
mod supervise;
mod witness;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use gpuprof_bindings::linux::{BlockedSignals, InheritedFiles};
use gpuprof_counters::Search;
use gpuprof_counters::sampling::{Chosen, Request};
use gpuprof_format::catalog::{Ending, Entry};
use gpuprof_format::settings;

use arguments::Arguments;
use destination::Destination;
use program::CannotStart;
use sampler::Sampler;
use spool::Copier;
use witness::Witness;

/// Our own failure, as `env` and `timeout` report theirs.
const FAILURE: u8 = 125;

/// The command line, for its manual page.
pub fn command() -> clap::Command {
    Arguments::command()
}

/// Runs the command. `library` is the contents of `libgpuprof.so`.
pub fn main(library: &[u8]) -> ExitCode {
    spool::resume().unwrap_or_else(|| run(&Arguments::parse(), library)).unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref().map_or(FAILURE, CannotStart::exit_status))
    })
}

/// Unlike `eprintln!`, it survives a closed standard error.
fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("gpuprof-run: {message}\n").as_bytes());
}

fn run(arguments: &Arguments, library: &[u8]) -> Result<ExitCode> {
    let inherited = InheritedFiles::list();
    let library = library::install(library)?;
    let path = output::path(arguments.output.as_deref())?;
    let Some((program, program_arguments)) = arguments.command.split_first() else {
        std::io::stdout().write_all(&environment::as_shell(environment::variables(
            arguments, &library, &path,
        )))?;
        return Ok(ExitCode::SUCCESS);
    };
    let obstacle = program::inspect(program)?;
    // Before counters are opened, since drivers start threads.
    let signals = BlockedSignals::block();
    let counters = Chosen::open(&Request {
        sampled: arguments.counters.as_deref(),
        exact: &arguments.pmc,
        interval: arguments.sample_interval,
        search: Search {
            program: which::which(program).unwrap_or_default(),
            cupti: arguments.cupti.clone(),
            ..Search::default()
        },
    })?;
    let run_id = settings::new_run_id();
    let Destination { trace, path, spool } = Destination::open(arguments, run_id, &path)?;
    if let Some(obstacle) = obstacle {
        say(&obstacle);
        trace.define(&Entry::Notice(obstacle));
    }
    trace.set_paused(arguments.delay.is_some());

    let mut command = Command::new(program);
    command.args(program_arguments);
    if let Some(variable) = counters.private_variable {
        command.env_remove(variable);
    }
    environment::apply(environment::variables(arguments, &library, &path), &mut command);
    command.env(settings::RUN, format!("{run_id:x}"));
    command.envs(spool.as_ref().map(|_| (settings::SPOOL, trace.path())));

    let witness = Witness::start(|witness| inherited.hide_from(witness));
    signals.stand_in_for(&mut command);
    let pid = command.spawn().map_err(|error| CannotStart::new(program, error))?.id();
    inherited.close();
    let sampler = Sampler::start(trace.clone(), arguments, counters, pid);
    let copier = spool.map(|spool| spool.start(trace.clone()));
    let ending =
        supervise::until_exit(pid, &signals, witness, || copier.iter().for_each(Copier::hurry))?;
    trace.define(&Entry::Ended { pid, at: trace.clock().now(), how: ending });
    sampler.finish(&trace);
    supervise::reap(pid);
    report(arguments, trace.lost(), if copier.is_some() { Some(path) } else { trace.location() });
    drop(trace);
    copier.into_iter().for_each(Copier::finish);
    Ok(match ending {
        Ending::Exited(status) => ExitCode::from(status as u8),
        Ending::Killed(signal) => supervise::die_by(signal, &signals),
    })
}

fn report(arguments: &Arguments, lost: u64, path: Option<PathBuf>) {
    if lost > 0 {
        let remedy = if arguments.ring.is_some() {
            "give a larger --ring"
        } else {
            "free disk space, raise `ulimit -f` or use --ring"
        };
        say(format_args!("{lost} records were lost for lack of room; {remedy}"));
    }
    match path {
        None => say(
            "the trace was removed or renamed during the run; give --output a name that the program leaves alone",
        ),
        Some(path) if !arguments.quiet => {
            say(format_args!("to read the trace: gpuprof-analyze {}", output::shown(&path)))
        }
        Some(_) => {}
    }
}
