//! Stands in for the program: it gets each signal meant for it once, and we stop and end as it does.

use std::process::ExitCode;

use anyhow::{Context, Result};
use gpuprof_bindings::linux::{BlockedSignals, Signal, send_signal};
use gpuprof_format::catalog::Ending;
use rustix::process::{self, Pid, Resource, Rlimit, WaitId, WaitIdOptions};

use crate::witness::Witness;

/// Waits until the program has ended, and leaves it unreaped so that its counters can be read.
pub fn until_exit(pid: u32, signals: &BlockedSignals) -> Result<Ending> {
    let program = Pid::from_raw(pid as i32).context("the program has no pid")?;
    let wait = |options| process::waitid(WaitId::Pid(program), options | WaitIdOptions::NOHANG);
    let mut witness = Witness::start();
    loop {
        if let Some(status) = wait(WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)? {
            return Ok(match status.terminating_signal() {
                Some(signal) => Ending::Killed(signal),
                None => Ending::Exited(status.exit_status().unwrap_or_default()),
            });
        }
        // SIGSTOP is not followed: whoever sent it will continue the program alone.
        let stop =
            wait(WaitIdOptions::STOPPED).ok().flatten().and_then(|status| status.stopping_signal());
        if let Some(signal) = stop.filter(|&signal| signal != libc::SIGSTOP) {
            signals.suffer(signal);
        }
        let signal = signals.next();
        let in_our_group = process::getpgid(Some(program)) == Ok(process::getpgrp());
        if is_for_program(&signal, pid) && !(witness.also_got(signal.number) && in_our_group) {
            send_signal(pid, signal.number);
        }
    }
}

fn is_for_program(signal: &Signal, program: u32) -> bool {
    let about_us =
        [libc::SIGCHLD, libc::SIGPIPE, libc::SIGXFSZ, libc::SIGXCPU].contains(&signal.number);
    let from_outside = ![program, std::process::id()].contains(&signal.sender);
    from_outside && !(about_us && signal.sender == 0)
}

pub fn reap(pid: u32) {
    let _ = process::waitpid(Pid::from_raw(pid as i32), process::WaitOptions::empty());
}

pub fn die_by(signal: i32, signals: &BlockedSignals) -> ExitCode {
    // Our core dump would replace the program's.
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
    signals.suffer(signal);
    // The first process of a container cannot be ended by its own signal.
    ExitCode::from(128 + signal as u8)
}
