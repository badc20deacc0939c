//! Numbers the machine's processors: the host, then each physical device once.

use gpuprof_format::catalog::{Device, DeviceKind};
use itertools::Itertools;
use rustc_hash::FxHashMap;

pub const HOST: u32 = 0;

pub struct Agent {
    pub label: String,
    /// What the first process to use it said of it.
    pub device: Device,
    pub index_in_kind: u32,
}

pub struct Agents {
    list: Vec<Agent>,
    by_device: FxHashMap<u32, u32>,
    by_identity: FxHashMap<String, u32>,
}

impl Agents {
    pub fn new(devices: &[&Device]) -> Self {
        let host = Device {
            id: 0,
            identity: String::new(),
            kind: DeviceKind::Cpu,
            name: "host".into(),
            vendor: String::new(),
            bus: None,
            node: None,
            memory_bytes: None,
        };
        let physical = devices.iter().copied().unique_by(|device| &device.identity);
        let ordered = physical
            .sorted_by_key(|device| (device.kind, device.node, &device.bus, &device.identity));
        let mut counts = FxHashMap::default();
        let agent = |(index, device): (usize, &Device)| {
            let index_in_kind =
                *counts.entry(device.kind).and_modify(|count| *count += 1).or_insert(0);
            Agent { label: format!("Agent {index}"), device: device.clone(), index_in_kind }
        };
        let list: Vec<_> = [&host].into_iter().chain(ordered).enumerate().map(agent).collect();
        let by_identity: FxHashMap<_, _> =
            list.iter().map(|agent| agent.device.identity.clone()).zip(0..).collect();
        let by_device =
            devices.iter().map(|device| (device.id, by_identity[&device.identity])).collect();
        Self { list, by_device, by_identity }
    }

    pub fn all(&self) -> &[Agent] {
        &self.list
    }

    pub fn of_device(&self, id: u32) -> Option<u32> {
        self.by_device.get(&id).copied()
    }

    pub fn of_identity(&self, identity: &str) -> Option<u32> {
        let on_bus = || {
            self.list
                .iter()
                .position(|agent| agent.device.bus.as_deref() == Some(identity))
                .map(|index| index as u32)
        };
        self.by_identity.get(identity).copied().or_else(on_bus)
    }

    pub fn label(&self, agent: Option<u32>) -> Option<&str> {
        agent.map(|agent| &*self.list[agent as usize].label)
    }

    /// The label with the product's name.
    pub fn title(&self, agent: Option<u32>) -> String {
        match agent.map(|agent| &self.list[agent as usize]) {
            Some(agent) => format!("{} ({})", agent.label, agent.device.name),
            None => "unknown or several devices".into(),
        }
    }
}
