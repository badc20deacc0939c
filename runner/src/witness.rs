//! Tells a signal sent to us alone from one sent to the whole group or job.
//!
//! The program has had the second kind already, and passing it on would make Ctrl-C count twice.
//! The kernel does not say which kind it is, so an idle process in our group keeps every signal
//! blocked, and we look at which are pending there.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Long enough for a scheduler that signals a job's processes one by one.
const GRACE: Duration = Duration::from_millis(20);

pub struct Witness {
    process: Option<Child>,
    /// One bit for each signal that it has had and that has not been asked about.
    seen: u64,
}

impl Witness {
    /// It inherits the caller's blocked signals. `prepare` may add to its set-up.
    pub fn start(prepare: impl FnOnce(&mut Command)) -> Self {
        // It ends with its input, so it cannot outlive us.
        let mut idle = Command::new("/bin/cat");
        idle.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        prepare(&mut idle);
        Self { process: idle.spawn().ok(), seen: 0 }
    }

    pub fn also_got(&mut self, signal: i32) -> bool {
        let bit = 1 << (signal - 1);
        if (self.seen | self.pending()) & bit == 0 {
            std::thread::sleep(GRACE);
        }
        let seen = self.seen | self.pending();
        if self.pending() != 0 {
            // A pending signal stays pending, so only a new process can notice the next one.
            *self = Self::start(|_| {});
        }
        self.seen = seen & !bit;
        seen & bit != 0
    }

    fn pending(&self) -> u64 {
        let status = |child: &Child| procfs::process::Process::new(child.id() as i32)?.status();
        self.process.as_ref().and_then(|child| status(child).ok()).map_or(0, |status| status.shdpnd)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(child) = &mut self.process {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
