//! Records locally when the output is on a network file system, where touching a mapped page can
//! stall the program or kill it. Schedulers wipe local disks after a job, so the output is kept
//! up to date all along.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gpuprof_format::read::Mirror;
use gpuprof_format::ring::Trace;
use gpuprof_format::settings;

use crate::output::shown;
use crate::say;

const PERIOD: Duration = Duration::from_millis(500);
/// The folder may be in RAM. If the copy falls this far behind, records are counted as lost.
const MAX_BACKLOG_BYTES: u64 = 512 << 20;
/// Makes this program only go on copying, from [`settings::SPOOL`] to [`settings::OUTPUT`].
const RESUME_VARIABLE: &str = "GPUPROF_RESUME_COPY";

/// The types that `statfs` gives for NFS, Lustre, GPFS, BeeGFS, Ceph, CIFS, SMB2, PanFS, Weka, AFS,
/// 9P and FUSE.
const NETWORK_FILE_SYSTEMS: [i64; 12] = [
    0x6969,
    0x0bd0_0bd0,
    0x4750_4653,
    0x1983_0326,
    0x00c3_6400,
    0xff53_4d42,
    0xfe53_4d42,
    0xaad7_aaea,
    0x1803_1977,
    0x5346_414f,
    0x0102_1997,
    0x6573_5546,
];

/// A folder to record in, if the output's own will not do.
pub fn folder_for(output: &Path) -> Option<PathBuf> {
    let is_remote = |folder: &Path| {
        rustix::fs::statfs(folder).map(|found| NETWORK_FILE_SYSTEMS.contains(&found.f_type))
    };
    is_remote(std::path::absolute(output).ok()?.parent()?).ok().filter(|&remote| remote)?;
    [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into()]
        .into_iter()
        .find(|folder| is_remote(folder) == Ok(false))
}

pub struct Spool {
    mirror: Mirror,
    local: PathBuf,
    output: PathBuf,
    failing: bool,
}

/// The thread that keeps the output up to date.
pub struct Copier {
    hurry: SyncSender<()>,
    thread: JoinHandle<Spool>,
}

impl Spool {
    pub fn new(trace: &Trace, copy: File, output: &Path) -> io::Result<Self> {
        let mut spool = Self::open(trace.path(), copy, output)?;
        trace.limit_growth(MAX_BACKLOG_BYTES);
        spool.mirror.update()?;
        Ok(spool)
    }

    fn open(local: &Path, copy: File, output: &Path) -> io::Result<Self> {
        Ok(Self {
            mirror: Mirror::new(open_to_write(local)?, copy),
            local: local.into(),
            output: output.into(),
            failing: false,
        })
    }

    pub fn start(mut self, trace: Arc<Trace>) -> Copier {
        let (hurry, hurried) = sync_channel(1);
        let thread = std::thread::spawn(move || {
            let mut next = Instant::now() + PERIOD;
            while hurried.recv_timeout(next.saturating_duration_since(Instant::now()))
                != Err(RecvTimeoutError::Disconnected)
            {
                next = Instant::now() + PERIOD;
                self.update(Some(&trace));
            }
            self
        });
        Copier { hurry, thread }
    }

    fn update(&mut self, trace: Option<&Trace>) {
        let result = self.mirror.update();
        if let (Err(error), false) = (&result, self.failing) {
            say(format_args!(
                "cannot write {}: {error}; its newest part is in {}",
                shown(&self.output),
                shown(&self.local)
            ));
        }
        self.failing = result.is_err();
        if let (Some(trace), Ok(backlog)) = (trace, self.mirror.original_bytes()) {
            trace.limit_growth(MAX_BACKLOG_BYTES.saturating_sub(backlog));
        }
    }

    /// Makes the last copy and removes the local file, unless it still has writers.
    fn try_to_close(&mut self) -> bool {
        let idle = !self.mirror.has_writers();
        self.update(None);
        if idle && !self.failing {
            let _ = fs::remove_file(&self.local);
        }
        idle
    }
}

impl Copier {
    /// Copies now, since a signal may be the last warning before the job is killed.
    pub fn hurry(&self) {
        let _ = self.hurry.try_send(());
    }

    /// Drop the trace first, or we count as one of its writers.
    pub fn finish(self) {
        drop(self.hurry);
        if let Ok(mut spool) = self.thread.join()
            && !spool.try_to_close()
        {
            // The program has left a daemon behind, and we must not keep its caller waiting.
            let mut successor = Command::new("/proc/self/exe");
            successor
                .env(RESUME_VARIABLE, "1")
                .env(settings::SPOOL, &spool.local)
                .env(settings::OUTPUT, &spool.output);
            if let Err(error) =
                successor.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
            {
                say(format_args!(
                    "cannot go on copying for the processes that are still running: {error}"
                ));
            }
        }
    }
}

/// Goes on copying until the last writer has gone, if that is what this process was started for.
pub fn resume() -> Option<anyhow::Result<ExitCode>> {
    let [local, output] =
        [settings::SPOOL, settings::OUTPUT].map(|name| std::env::var_os(name).map(PathBuf::from));
    std::env::var_os(RESUME_VARIABLE)?;
    Some(copy_to_the_end(&local?, &output?).map(|()| ExitCode::SUCCESS))
}

fn copy_to_the_end(local: &Path, output: &Path) -> anyhow::Result<()> {
    let run_id = gpuprof_format::read::Reader::open(local)?.header().run_id;
    let mut spool = Spool::open(local, open_to_write(output)?, output)?;
    while !spool.try_to_close() {
        spool.update(Trace::join(local, run_id).ok().as_ref());
        std::thread::sleep(PERIOD);
    }
    Ok(())
}

fn open_to_write(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}
