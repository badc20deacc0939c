//! A whole trace as rows on one clock.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use gpuprof_format::catalog::{Scope, Series};
use gpuprof_format::read::Damage;
use itertools::{Either, Itertools};
use rustc_hash::FxHashMap;

use crate::catalog::Catalog;
use crate::intern::Interner;
use crate::load::{AlignedClock, Paths};
use crate::progress::Progress;
use crate::rows::{
    Activity, Allocation, Call, Marker, MarkerPath, Operation, Queue, Sample, Task, Thread,
    direction_name,
};
use crate::spool::{Scratch, Spool};
use crate::summary::units::{count, duration};

pub struct Timeline {
    /// The time of the last record; for a live trace, the present.
    pub end: i64,
    pub live: bool,
    pub run_id: u64,
    pub start_unix_ns: u64,
    pub start_monotonic_ns: u64,
    pub catalog: Catalog,
    pub threads: Interner<Thread>,
    pub queues: Interner<Queue>,
    pub activities: Interner<Activity>,
    pub paths: Paths,
    pub clocks: Vec<AlignedClock>,
    pub untimed: Spool<Operation>,
    /// By correlation: how many operations a launch became, if more than one.
    pub part_counts: FxHashMap<u64, u32>,
    pub calls: Spool<Call>,
    pub allocations: Spool<Allocation>,
    pub markers: Spool<Marker>,
    /// One for each of the catalog's series.
    pub samples: Vec<Spool<Sample>>,
    /// By correlation: exact counts, each with the index of its series.
    pub exact: FxHashMap<u64, Vec<(usize, f64)>>,
    pub blocked: Vec<Blocked>,
    pub gaps: Gaps,
    pub scratch: Rc<Scratch>,
}

/// A call that has not returned.
pub struct Blocked {
    pub call: Call,
    pub marker: MarkerPath,
}

/// What the trace lacks.
pub struct Gaps {
    pub lost: BTreeMap<String, u64>,
    pub records_without_room: u64,
    pub entries_without_room: u64,
    pub damage: Damage,
    /// If the ring has wrapped, the time from which no event is missing.
    pub events_from: Option<i64>,
    pub samples_from: Option<i64>,
}

/// Whose a series is, in the timeline's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Process(u32),
    /// None for a device that no traced process used.
    Agent(Option<u32>),
}

impl Timeline {
    /// All kernels and transfers, by start.
    pub fn operations(&self) -> impl Iterator<Item = Operation> {
        let timed = self
            .clocks
            .iter()
            .filter(|clock| clock.operations.len() > 0)
            .map(|clock| Either::Left(clock.alignment.place(clock.operations.iter())));
        let streams = timed.chain([Either::Right(self.untimed.iter())]).map(Box::new);
        streams.kmerge_by(|left, right| left.time < right.time)
    }

    pub fn operation_count(&self) -> u64 {
        self.untimed.len() + self.clocks.iter().map(|clock| clock.operations.len()).sum::<u64>()
    }

    pub fn activity(&self, operation: &Operation) -> &Activity {
        &self.activities[operation.activity]
    }

    /// A kernel's name, or a transfer's direction.
    pub fn name(&self, operation: &Operation) -> &str {
        match &self.activity(operation).task {
            Task::Kernel(kernel) => &self.catalog.kernel_names[kernel.name],
            Task::Transfer(transfer) => direction_name(transfer.direction),
        }
    }

    pub fn owner(&self, series: &Series) -> Owner {
        match &series.scope {
            Scope::Process(pid) => Owner::Process(*pid),
            Scope::Device(identity) => Owner::Agent(self.catalog.agents.of_identity(identity)),
        }
    }

    pub fn progress(&self) -> &Progress {
        &self.scratch.progress
    }

    /// Call it before trusting anything that was made from the rows.
    pub fn finish(&self) -> io::Result<()> {
        self.progress().clear();
        self.scratch.check()
    }

    /// Everything that is missing, and everything that the recorder had to say.
    pub fn warnings(&self) -> Vec<String> {
        let gaps = &self.gaps;
        let room = "for lack of room; free disk space, raise `ulimit -f`, or give a larger --ring";
        let counted = [
            (gaps.records_without_room, format!("records {room}")),
            (gaps.entries_without_room, format!("names and descriptions {room}")),
            (
                gaps.damage.chunks,
                "pieces of the file (64 KiB each) that are damaged or cut off".into(),
            ),
            (
                gaps.damage.unknown_records,
                "records that are damaged, or that only a newer gpuprof can read".into(),
            ),
        ];
        let counted = counted.iter().map(|(lost, what)| (what, lost)).chain(&gaps.lost);
        let lost = counted
            .filter(|&(_, &lost)| lost > 0)
            .map(|(what, &lost)| format!("Lost {} {what}.", count(lost)));
        let wrapped =
            [("Calls and device work", gaps.events_from), ("Counter samples", gaps.samples_from)]
                .map(|(what, from)| {
                    from.map(|from| {
                        format!(
                            "The ring has wrapped. {what} are complete from {} to {}.",
                            duration(from),
                            duration(self.end.max(from))
                        )
                    })
                });
        let distorted = self
            .catalog
            .distorted
            .then(|| "Durations are distorted by --pmc. Take them from a run without it.".into());
        lost.chain(wrapped.into_iter().flatten())
            .chain(distorted)
            .chain(self.catalog.notices.iter().cloned())
            .collect()
    }
}
