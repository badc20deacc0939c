//! What the ids in a trace stand for.

use std::collections::BTreeMap;

use std::rc::Rc;

use gpuprof_format::catalog::{self as stored, Api, Ending, Entry, Run, Series, split_function_id};
use gpuprof_format::read::{Reader, Timebase};
use gpuprof_format::settings::rank;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::agents::Agents;
use crate::demangle;
use crate::intern::Interner;

const UNKNOWN: &str = "<unknown>";

pub struct Catalog {
    pub run: Run,
    pub processes: BTreeMap<u32, Process>,
    /// By pid, with the time.
    pub endings: Vec<(u32, i64, Ending)>,
    pub agents: Agents,
    pub series: Vec<Series>,
    pub notices: Vec<String>,
    /// Whether counting has changed how long kernels take.
    pub distorted: bool,
    /// Demangled, and each once. The first stands for names that are missing.
    pub kernel_names: Interner<Rc<str>>,
    name_ids: FxHashMap<u32, u32>,
    graphs: FxHashMap<u32, Graph>,
    apis: FxHashMap<u8, Api>,
}

pub struct Process {
    pub stored: stored::Process,
    pub rank: Option<u32>,
    pub alive: bool,
    pub ending: Option<Ending>,
    /// Whether it went on as another program.
    pub replaced: bool,
    /// The last time at which it is known to have existed.
    pub last_seen: i64,
}

#[derive(Default)]
pub struct Graph {
    /// Counts from 1.
    pub number: u32,
    /// Indices of names.
    pub kernels: Vec<u32>,
}

impl Catalog {
    pub fn new(reader: &Reader, timebase: &Timebase) -> Self {
        let entries = reader.catalog();
        let devices = entries.iter().filter_map(|entry| {
            if let Entry::Device(device) = entry { Some(device) } else { None }
        });
        let mut catalog = Self {
            run: Run::default(),
            processes: BTreeMap::new(),
            endings: Vec::new(),
            agents: Agents::new(&devices.collect_vec()),
            series: Vec::new(),
            notices: Vec::new(),
            distorted: false,
            kernel_names: Interner::default(),
            name_ids: FxHashMap::default(),
            graphs: FxHashMap::default(),
            apis: FxHashMap::default(),
        };
        catalog.kernel_names.intern(UNKNOWN.into());
        let names = entries.iter().filter_map(|entry| {
            if let Entry::Name { id, text } = entry { Some((*id, text.as_str())) } else { None }
        });
        let readable = demangle::all(names.clone().map(|(_, text)| text));
        for (id, text) in names {
            let index =
                catalog.kernel_names.intern(readable.get(text).map_or(text, String::as_str).into());
            catalog.name_ids.insert(id, index);
        }
        entries.iter().for_each(|entry| catalog.add(entry, reader, timebase));
        catalog.notices = catalog.notices.into_iter().unique().collect();
        catalog.match_endings();
        catalog
    }

    fn add(&mut self, entry: &Entry, reader: &Reader, timebase: &Timebase) {
        match entry {
            Entry::Run(run) => self.run = run.clone(),
            Entry::Process(process) => {
                let variable = |name: &str| {
                    process
                        .variables
                        .iter()
                        .find(|(key, _)| key == name)
                        .map(|(_, value)| value.clone())
                };
                let process = Process {
                    rank: rank(variable),
                    alive: reader.is_alive(process.id),
                    ending: None,
                    replaced: false,
                    last_seen: timebase.ns(process.at),
                    stored: process.clone(),
                };
                self.processes.insert(process.stored.id, process);
            }
            Entry::Ended { pid, at, how } => self.endings.push((*pid, timebase.ns(*at), *how)),
            Entry::Api(api) => drop(self.apis.insert(api.id, api.clone())),
            Entry::Graph { id, kernels } => {
                let (number, kernels) = (
                    self.graphs.len() as u32 + 1,
                    kernels.iter().map(|&name| self.kernel_name(name)).collect_vec(),
                );
                self.graphs
                    .entry(*id)
                    .or_insert(Graph { number, kernels: Vec::new() })
                    .kernels
                    .extend(kernels);
            }
            Entry::Series(series) => self.series.push(series.clone()),
            Entry::Notice(text) => self.notices.push(text.clone()),
            Entry::Distorted => self.distorted = true,
            _ => {}
        }
    }

    /// An ending is that of the latest process with its pid. Earlier ones made way by `exec`.
    fn match_endings(&mut self) {
        self.endings.sort_by_key(|&(_, time, _)| time);
        let by_pid = self.processes.values_mut().into_group_map_by(|process| process.stored.pid);
        let endings = self.endings.iter().into_group_map_by(|&&(pid, ..)| pid);
        for (pid, mut processes) in by_pid {
            let mut next_start = i64::MAX;
            for process in processes.iter_mut().rev() {
                let life = process.last_seen..next_start;
                // The launcher's word comes last, and counts: a process can crash while it exits.
                match endings
                    .get(&pid)
                    .into_iter()
                    .flatten()
                    .rfind(|(_, time, _)| life.contains(time))
                {
                    Some(&&(_, time, how)) => {
                        (process.ending, process.last_seen) = (Some(how), time)
                    }
                    None => process.replaced = next_start != i64::MAX,
                }
                next_start = life.start;
            }
        }
    }

    /// The index in `kernel_names` of the name with this id.
    pub fn kernel_name(&self, id: u32) -> u32 {
        self.name_ids.get(&id).copied().unwrap_or(0)
    }

    pub fn graph(&self, id: u32) -> Option<&Graph> {
        self.graphs.get(&id)
    }

    pub fn api(&self, api: u8) -> Option<&Api> {
        self.apis.get(&api)
    }

    pub fn api_name(&self, api: u8) -> Option<&str> {
        self.api(api).map(|api| &*api.name)
    }

    pub fn function_name(&self, function: u16) -> &str {
        let (api, index) = split_function_id(function);
        self.api(api)
            .and_then(|api| api.functions.get(usize::from(index)))
            .map_or(UNKNOWN, String::as_str)
    }

    pub fn pid(&self, process: u32) -> u32 {
        self.processes.get(&process).map_or(0, |process| process.stored.pid)
    }

    pub fn rank(&self, process: u32) -> Option<u32> {
        self.processes.get(&process)?.rank
    }
}
