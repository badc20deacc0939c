//! Numbers and labels each machine's processors.

use clap::ValueEnum;
use gpuprof_format::catalog::{Device, DeviceKind, Entry, Processor};
use rustc_hash::FxHashMap;

use super::inventory::{Inventory, Member};

/// How agents are labelled, with the meanings that rocprofv3 gives these words.
#[derive(Clone, Copy, Default, ValueEnum)]
pub enum AgentIndex {
    /// Agent N, counting devices that a cgroup hides
    Absolute,
    /// Agent N, counting the others only
    #[default]
    Relative,
    /// CPU N and GPU N, each counted from 0
    TypeRelative,
}

pub struct Agent {
    pub label: String,
    /// The index of its machine.
    pub host: u32,
    /// What a runtime said of it, or else the kernel driver.
    pub device: Device,
    /// What the kernel driver said of it, where that lists it.
    pub processor: Option<Processor>,
    /// Whether a runtime showed it to a traced process.
    pub is_visible: bool,
    pub absolute_index: u32,
    pub relative_index: u32,
    pub type_relative_index: u32,
}

/// One machine's name, and the catalogs of all its traces.
pub type Machine<'a> = (&'a str, Vec<&'a Entry>);

pub struct Agents {
    list: Vec<Agent>,
    host_names: Vec<String>,
    /// By host: the agent that stands for the machine itself.
    hosts: Vec<u32>,
    /// By host, and a device's identity or PCI address.
    by_identity: FxHashMap<(u32, String), u32>,
}

pub fn kind_name(kind: DeviceKind) -> &'static str {
    match kind {
        DeviceKind::Cpu => "CPU",
        DeviceKind::Gpu => "GPU",
        DeviceKind::Accelerator => "ACCELERATOR",
    }
}

impl Agents {
    pub fn new(machines: &[Machine], index: AgentIndex) -> Self {
        let host_names = machines.iter().map(|&(name, _)| name.into()).collect();
        let mut agents = Self {
            list: Vec::new(),
            host_names,
            hosts: Vec::new(),
            by_identity: FxHashMap::default(),
        };
        for ((_, entries), host) in machines.iter().zip(0..) {
            agents.add_machine(host, entries, index);
        }
        agents
    }

    fn add_machine(&mut self, host: u32, entries: &[&Entry], index: AgentIndex) {
        let Inventory { members, node_count } = Inventory::of(entries);
        self.hosts.push(self.list.len() as u32);
        let (mut counts, mut unlisted) = (FxHashMap::default(), node_count..);
        for (member, relative_index) in members.into_iter().zip(0..) {
            let Member { device, processor, identities } = member;
            let absolute_index = device.node.or_else(|| unlisted.next()).unwrap_or(u32::MAX);
            let type_relative_index =
                *counts.entry(device.kind).and_modify(|count| *count += 1).or_insert(0);
            let label = match index {
                AgentIndex::Absolute => format!("Agent {absolute_index}"),
                AgentIndex::Relative => format!("Agent {relative_index}"),
                AgentIndex::TypeRelative => {
                    format!("{} {type_relative_index}", kind_name(device.kind))
                }
            };
            for identity in identities.iter().chain(&device.bus).chain([&device.identity]) {
                self.by_identity.entry((host, identity.clone())).or_insert(self.list.len() as u32);
            }
            self.list.push(Agent {
                label,
                host,
                is_visible: !identities.is_empty(),
                device,
                processor,
                absolute_index,
                relative_index,
                type_relative_index,
            });
        }
    }

    pub fn all(&self) -> &[Agent] {
        &self.list
    }

    pub fn host_names(&self) -> &[String] {
        &self.host_names
    }

    /// The agent that stands for the machine itself.
    pub fn of_host(&self, host: u32) -> u32 {
        self.hosts[host as usize]
    }

    pub fn of_identity(&self, host: u32, identity: &str) -> Option<u32> {
        self.by_identity.get(&(host, identity.into())).copied()
    }

    pub fn label(&self, agent: Option<u32>) -> Option<&str> {
        agent.map(|agent| &*self.list[agent as usize].label)
    }

    pub fn host_name(&self, agent: u32) -> &str {
        &self.host_names[self.list[agent as usize].host as usize]
    }

    /// The label, with the machine's name if there are several.
    pub fn place(&self, agent: Option<u32>) -> String {
        match agent {
            None => "unknown or several devices".into(),
            Some(agent) if self.hosts.len() == 1 => self.list[agent as usize].label.clone(),
            Some(agent) => {
                format!("{} of {}", self.list[agent as usize].label, self.host_name(agent))
            }
        }
    }

    /// The same with the product's name.
    pub fn title(&self, agent: Option<u32>) -> String {
        match agent {
            None => self.place(agent),
            Some(index) => {
                format!("{} ({})", self.place(agent), self.list[index as usize].device.name)
            }
        }
    }
}
