//! Joins each launch to whatever the device later reported of it.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use gpuprof_format::catalog::split_function_id;
use gpuprof_format::record::{
    Completion, Direction, Execution, Kernel, NO_TOKEN, Shape, Token, Transfer, Work,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::clocks::{AlignedClock, DeviceClock};
use crate::agents::HOST;
use crate::catalog::Catalog;
use crate::intern::Interner;
use crate::rows::{self, Activity, MarkerPath, MaybeTime, Operation, Queue, Status, Task};
use crate::spool::{Scratch, Spool};

/// A device can report work before the call that launched it returns. This many such reports wait
/// for their launch.
const MAX_EARLY_OUTCOMES: usize = 1 << 18;
/// A launch that has had its executions may have more. This many such launches are remembered.
const MAX_SATISFIED: usize = 1 << 14;

/// A launch's process and token.
type Key = (u32, Token);

/// What operations inherit from the call that launched them.
#[derive(Clone, Copy)]
pub struct Launched {
    pub start: i64,
    pub end: i64,
    pub correlation: u64,
    pub thread: u32,
    pub marker: MarkerPath,
    pub token: Token,
}

impl Launched {
    #[inline]
    fn operation(&self, activity: u32, queue: u32, graph: u32, part: u32) -> Operation {
        Operation {
            time: self.start,
            duration: 0,
            submitted_before: MaybeTime::UNKNOWN,
            launch: self.start.into(),
            correlation: self.correlation,
            activity,
            thread: self.thread,
            marker: self.marker,
            graph,
            queue,
            part: part.try_into().unwrap_or(u16::MAX),
            status: Status::Ok as u16,
        }
    }
}

/// A shape with its ids looked up.
#[derive(Clone, Copy)]
pub struct Resolved {
    pub shape: Shape,
    /// The index of its kernel's name.
    pub kernel: Option<u32>,
    process: u32,
    /// None for work that only its executions describe.
    activity: Option<u32>,
    /// Numbered when it is first used, since the queues that executions name seldom are.
    queue: Option<u32>,
    clock: u32,
}

pub enum Outcome {
    Completion(Completion),
    Execution { execution: Execution, work: Box<Resolved>, thread: u32 },
    Failed,
    Untimed,
}

struct Pending {
    launched: Launched,
    work: Resolved,
    /// Only for a launch that has executions or more than one piece of work.
    more: Option<Box<More>>,
}

#[derive(Default)]
struct More {
    also: Vec<Resolved>,
    executions: u32,
    /// The names of a graph's kernels that have run, until all have.
    kernels_seen: Vec<u32>,
    satisfied: bool,
}

pub struct Launches<'a> {
    catalog: &'a Catalog,
    scratch: &'a Rc<Scratch>,
    pending: FxHashMap<Key, Pending>,
    satisfied: VecDeque<(Key, u64)>,
    early: FxHashMap<Key, Vec<(Outcome, i64)>>,
    early_order: VecDeque<Key>,
    clock_indices: Interner<(u32, u32)>,
    clocks: Vec<DeviceClock>,
    /// By process, device and queue: when the latest wait that has returned began.
    waits: FxHashMap<(u32, u32, Option<u32>), i64>,
    invalid_times: u64,
    outcomes_without_launch: u64,
    result: Correlated,
}

pub struct Correlated {
    pub queues: Interner<Queue>,
    pub activities: Interner<Activity>,
    pub clocks: Vec<AlignedClock>,
    /// Operations without device times.
    pub untimed: Spool<Operation>,
    /// By correlation: how many operations a launch became, if more than one.
    pub part_counts: FxHashMap<u64, u32>,
}

impl<'a> Launches<'a> {
    pub fn new(catalog: &'a Catalog, scratch: &'a Rc<Scratch>) -> Self {
        Self {
            catalog,
            scratch,
            pending: FxHashMap::default(),
            satisfied: VecDeque::new(),
            early: FxHashMap::default(),
            early_order: VecDeque::new(),
            clock_indices: Interner::default(),
            clocks: Vec::new(),
            waits: FxHashMap::default(),
            invalid_times: 0,
            outcomes_without_launch: 0,
            result: Correlated {
                queues: Interner::default(),
                activities: Interner::default(),
                clocks: Vec::new(),
                untimed: Spool::new(scratch),
                part_counts: FxHashMap::default(),
            },
        }
    }

    pub fn resolve(&mut self, process: u32, shape: Shape) -> Resolved {
        let agent = self.catalog.agents.of_device(shape.device);
        let task = match shape.work {
            Work::Kernel(kernel) => {
                Some(Task::Kernel(Kernel { name: self.catalog.kernel_name(kernel.name), ..kernel }))
            }
            Work::Transfer(transfer) => Some(self.transfer_task(transfer, agent)),
            Work::Graph(_) | Work::Unknown => None,
        };
        let api = split_function_id(shape.function).0;
        Resolved {
            shape,
            kernel: task.and_then(|task| task.kernel().map(|kernel| kernel.name)),
            process,
            activity: task.map(|task| self.result.activities.intern(Activity { api, agent, task })),
            queue: None,
            clock: self.clock(process, shape.device),
        }
    }

    fn queue(&mut self, work: &Resolved) -> u32 {
        work.queue.unwrap_or_else(|| {
            let (process, agent) = (work.process, self.catalog.agents.of_device(work.shape.device));
            self.result.queues.intern(Queue {
                process,
                pid: self.catalog.pid(process),
                agent,
                id: work.shape.queue,
            })
        })
    }

    fn transfer_task(
        &self,
        Transfer { direction, bytes, peers, pinned }: Transfer,
        device: Option<u32>,
    ) -> Task {
        let (source, destination) = match (direction, peers) {
            (_, Some((source, destination))) => {
                (self.catalog.agents.of_device(source), self.catalog.agents.of_device(destination))
            }
            (Direction::HostToDevice | Direction::Unmap, _) => (Some(HOST), device),
            (Direction::DeviceToHost | Direction::Map, _) => (device, Some(HOST)),
            (Direction::DeviceToDevice, _) => (device, device),
            (Direction::HostToHost, _) => (Some(HOST), Some(HOST)),
            (Direction::Fill, _) => (None, device),
        };
        Task::Transfer(rows::Transfer { direction, bytes, source, destination, pinned })
    }

    fn clock(&mut self, process: u32, device: u32) -> u32 {
        let index = self.clock_indices.intern((process, device));
        self.clocks
            .resize_with(self.clock_indices.values().len(), || DeviceClock::new(self.scratch));
        index
    }

    pub fn synchronize(&mut self, process: u32, device: u32, host: i64, reading: u64) {
        let index = self.clock(process, device);
        let clock = &mut self.clocks[index as usize];
        if let Some(time) = clock.time(reading) {
            clock.sync_bounds.add(time, host, host);
        }
    }

    #[inline]
    pub fn launch(&mut self, process: u32, launched: Launched, work: &mut Resolved) {
        if !matches!(work.shape.work, Work::Unknown) {
            work.queue = Some(self.queue(work));
        }
        let (key, pending) =
            ((process, launched.token), Pending { launched, work: *work, more: None });
        if launched.token == NO_TOKEN {
            return self.retire(pending, Status::Untimed);
        }
        if let Some(displaced) = self.pending.insert(key, pending) {
            self.retire(displaced, Status::Untimed);
        }
        if !self.early.is_empty() {
            for (outcome, now) in self.early.remove(&key).into_iter().flatten() {
                self.outcome(process, launched.token, outcome, now);
            }
        }
    }

    pub fn also_launch(&mut self, process: u32, launched: Launched, work: &Resolved) {
        match self.pending.get_mut(&(process, launched.token)) {
            Some(pending) => pending.more.get_or_insert_default().also.push(*work),
            None => {
                let part = self.result.part_counts.get(&launched.correlation).copied().unwrap_or(1);
                if let Some(activity) = work.activity {
                    let queue = self.queue(work);
                    self.add_untimed(Operation {
                        status: Status::Untimed as u16,
                        ..launched.operation(activity, queue, 0, part)
                    });
                }
            }
        }
    }

    /// `now` is when the outcome was reported.
    #[inline]
    pub fn outcome(&mut self, process: u32, token: Token, outcome: Outcome, now: i64) {
        let key = (process, token);
        if let Outcome::Execution { execution, work, .. } = &outcome
            && self.execute(key, execution, work).is_some()
        {
            return;
        }
        match (self.pending.remove(&key), outcome) {
            (Some(pending), Outcome::Completion(completion)) => self.complete(pending, completion),
            (Some(pending), Outcome::Failed) => self.retire(pending, Status::Failed),
            (Some(pending), _) => self.retire(pending, Status::Untimed),
            (None, outcome) => self.keep_early(key, outcome, now),
        }
    }

    #[inline]
    fn complete(&mut self, pending: Pending, completion: Completion) {
        let queue = self.queue(&pending.work);
        let clock = &mut self.clocks[pending.work.clock as usize];
        let (Some((start, duration)), Some(activity)) =
            (clock.interval(completion.start, completion.end), pending.work.activity)
        else {
            self.invalid_times += 1;
            return self.retire(pending, Status::Untimed);
        };
        let launched = &pending.launched;
        match clock.time(completion.queued).filter(|&queued| queued <= start) {
            Some(queued) => clock.launch_bounds.add(queued, launched.start, launched.end),
            None => clock.launch_bounds.add(start, launched.start, i64::MAX / 2),
        }
        let submitted = clock.time(completion.submitted).filter(|&submitted| submitted <= start);
        let submitted_before =
            submitted.map_or(MaybeTime::UNKNOWN, |submitted| (start - submitted).into());
        clock.operations.push(Operation {
            time: start,
            duration,
            submitted_before,
            ..launched.operation(activity, queue, 0, 0)
        });
    }

    /// None if the launch is not known.
    fn execute(&mut self, key: Key, execution: &Execution, work: &Resolved) -> Option<()> {
        // Work that has been waited for has ended, so a missing end is the runtime's fault.
        let is_fault =
            execution.end == Execution::UNFINISHED && self.was_waited_for(self.pending.get(&key)?);
        let execution = &Execution { end: if is_fault { 0 } else { execution.end }, ..*execution };
        let pending = self.pending.get_mut(&key)?;
        let graph = graph_of(self.catalog, &pending.work);
        let more = pending.more.get_or_insert_default();
        let part = more.executions;
        more.executions += 1;
        if !more.satisfied {
            more.kernels_seen.extend(work.kernel.filter(|_| graph.is_some()));
            if more.kernels_seen.len() >= graph.map_or(0, |graph| graph.kernels.len()) {
                (more.satisfied, more.kernels_seen) = (true, Vec::new());
                self.satisfied.push_back((key, pending.launched.correlation));
            }
        }
        let launched = pending.launched;
        // The device has its own numbers for queues, which stand in only where ours is not known.
        let queue = pending.work.queue.unwrap_or_else(|| self.queue(work));
        let inherited =
            launched.operation(work.activity?, queue, graph.map_or(0, |graph| graph.number), part);
        self.add_execution(inherited, execution, work);
        self.forget_oldest_satisfied();
        Some(())
    }

    fn forget_oldest_satisfied(&mut self) {
        if self.satisfied.len() > MAX_SATISFIED
            && let Some((key, correlation)) = self.satisfied.pop_front()
            && self
                .pending
                .get(&key)
                .is_some_and(|pending| pending.launched.correlation == correlation)
        {
            self.pending.remove(&key);
        }
    }

    fn add_execution(&mut self, inherited: Operation, execution: &Execution, work: &Resolved) {
        let clock = &mut self.clocks[work.clock as usize];
        let interval = clock
            .interval(execution.start, execution.end)
            .filter(|_| execution.end != Execution::UNFINISHED);
        if let Some((time, duration)) = interval {
            clock.operations.push(Operation { time, duration, ..inherited });
        } else if execution.end == Execution::UNFINISHED {
            self.result.untimed.push(Operation { status: Status::Unfinished as u16, ..inherited });
        } else {
            self.invalid_times += 1;
            self.result.untimed.push(Operation { status: Status::Untimed as u16, ..inherited });
        }
        self.count_part(&inherited);
    }

    fn count_part(&mut self, operation: &Operation) {
        if operation.part > 0 {
            self.result.part_counts.insert(operation.correlation, u32::from(operation.part) + 1);
        }
    }

    #[cold]
    fn keep_early(&mut self, key: Key, outcome: Outcome, now: i64) {
        self.early.entry(key).or_default().push((outcome, now));
        self.early_order.push_back(key);
        if self.early_order.len() > MAX_EARLY_OUTCOMES
            && let Some(oldest) = self.early_order.pop_front()
        {
            self.give_up_on_launch(oldest);
        }
    }

    /// An execution describes itself, so it is kept even so.
    fn give_up_on_launch(&mut self, key: Key) {
        for (outcome, now) in self.early.remove(&key).into_iter().flatten() {
            match outcome {
                Outcome::Execution { execution, work, thread }
                    if let Some(activity) = work.activity =>
                {
                    let unknown = Launched {
                        start: now,
                        end: now,
                        correlation: 0,
                        thread,
                        marker: MarkerPath::default(),
                        token: NO_TOKEN,
                    };
                    let alone = Operation {
                        launch: MaybeTime::UNKNOWN,
                        ..unknown.operation(activity, self.queue(&work), 0, 0)
                    };
                    self.add_execution(alone, &execution, &work);
                }
                _ => self.outcomes_without_launch += 1,
            }
        }
    }

    pub fn waited(&mut self, process: u32, device: u32, queue: Option<u32>, began: i64) {
        let latest = self.waits.entry((process, device, queue)).or_default();
        *latest = began.max(*latest);
    }

    fn was_waited_for(&self, Pending { launched, work, .. }: &Pending) -> bool {
        let waits = [None, Some(work.shape.queue)]
            .map(|queue| self.waits.get(&(work.process, work.shape.device, queue)));
        waits.into_iter().flatten().any(|&began| launched.end <= began)
    }

    /// The runtime has reported all that it will, so what has not run by now was not seen running.
    pub fn drained(&mut self, process: u32, api: u8) {
        let is_meant = |_: &Key, pending: &mut Pending| {
            pending.work.process == process
                && split_function_id(pending.work.shape.function).0 == api
        };
        for (_, pending) in self.pending.extract_if(is_meant).collect_vec() {
            if pending.more.as_ref().is_none_or(|more| more.executions == 0) {
                self.retire(pending, Status::Untimed);
            }
        }
    }

    /// Makes rows without device times of all the work of a launch that has not been seen to run.
    fn retire(&mut self, Pending { launched, work, more }: Pending, status: Status) {
        let more = more.map_or_else(More::default, |more| *more);
        let Some(queue) = work.queue.filter(|_| !more.satisfied) else { return };
        let graph = graph_of(self.catalog, &work);
        let mut seen = more.kernels_seen.into_iter().counts();
        let mut was_seen = |name: &u32| {
            seen.get_mut(name).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
        };
        let (api, agent) =
            (split_function_id(work.shape.function).0, self.result.queues[queue].agent);
        let mut activities =
            [work].iter().chain(&more.also).filter_map(|work| work.activity).collect_vec();
        for &name in graph.iter().flat_map(|graph| &graph.kernels).filter(|name| !was_seen(name)) {
            let task = Task::Kernel(Kernel { name, ..Kernel::default() });
            activities.push(self.result.activities.intern(Activity { api, agent, task }));
        }
        for (activity, part) in activities.into_iter().zip(more.executions..) {
            let operation =
                launched.operation(activity, queue, graph.map_or(0, |graph| graph.number), part);
            self.add_untimed(Operation { status: status as u16, ..operation });
        }
    }

    fn add_untimed(&mut self, operation: Operation) {
        self.result.untimed.push(operation);
        self.count_part(&operation);
    }

    /// A ring has overwritten records up to `overwritten_until`.
    pub fn finish(
        mut self,
        overwritten_until: Option<i64>,
        lost: &mut BTreeMap<String, u64>,
    ) -> Correlated {
        while let Some(key) = self.early_order.pop_front() {
            self.give_up_on_launch(key);
        }
        let (pending, mut undelivered) = (std::mem::take(&mut self.pending).into_values(), 0);
        for pending in pending.sorted_by_key(|pending| pending.launched.correlation) {
            let completion_may_be_gone =
                overwritten_until.is_some_and(|time| pending.launched.end <= time);
            let (is_over, rows) = (self.was_waited_for(&pending), self.result.untimed.len());
            self.retire(
                pending,
                if is_over || completion_may_be_gone {
                    Status::Untimed
                } else {
                    Status::Unfinished
                },
            );
            undelivered += if is_over { self.result.untimed.len() - rows } else { 0 };
        }
        let unexplained =
            if overwritten_until.is_some() { 0 } else { self.outcomes_without_launch };
        let losses = [
            ("device times of finished work that the runtime had not yet delivered", undelivered),
            ("device times that were zero or reversed", self.invalid_times),
            ("launches of which only the end was recorded", unexplained),
        ];
        lost.extend(
            losses
                .into_iter()
                .filter(|&(_, count)| count > 0)
                .map(|(what, count)| (what.into(), count)),
        );
        Correlated {
            clocks: self.clocks.into_iter().map(DeviceClock::align).collect(),
            ..self.result
        }
    }
}

fn graph_of<'a>(catalog: &'a Catalog, work: &Resolved) -> Option<&'a crate::catalog::Graph> {
    match work.shape.work {
        Work::Graph(id) => catalog.graph(id),
        _ => None,
    }
}
