//! Looks up the ids in the shapes that chunks define.

use gpuprof_format::catalog::split_function_id;
use gpuprof_format::record::{Direction, Kernel, Shape, Transfer, Work};

use crate::catalog::{Catalog, Ids};
use crate::intern::Interner;
use crate::rows::{self, Activity, Task};

/// A shape with its ids looked up.
#[derive(Clone, Copy)]
pub struct Resolved {
    pub process: u32,
    pub function: u16,
    /// The id of its API, device and queue in the trace.
    pub api_id: u8,
    pub device_id: u32,
    pub queue_id: u32,
    /// False if only what the runtime reports later will tell what the work is.
    pub is_known: bool,
    /// The number of its graph, or 0.
    pub graph: u32,
    /// The index of its kernel's name.
    pub kernel: Option<u32>,
    /// None for a graph, and for work that is not known.
    pub activity: Option<u32>,
    /// Numbered when it is first used, since the queues that executions name seldom are.
    pub queue: Option<u32>,
    pub clock: u32,
}

impl Resolved {
    pub fn new(
        catalog: &Catalog,
        ids: &Ids,
        activities: &mut Interner<Activity>,
        shape: Shape,
        process: u32,
        clock: u32,
    ) -> Self {
        let (agent, function) = (ids.agent(shape.device), ids.function(shape.function));
        let task = match shape.work {
            Work::Kernel(kernel) => {
                Some(Task::Kernel(Kernel { name: ids.kernel_name(kernel.name), ..kernel }))
            }
            Work::Transfer(transfer) => Some(transfer_task(ids, transfer, agent)),
            Work::Graph(_) | Work::Unknown => None,
        };
        let code =
            if let Work::Kernel(kernel) = shape.work { ids.kernel_code(kernel.name) } else { None };
        let api = catalog.functions.get(function).api;
        Self {
            process,
            function,
            api_id: split_function_id(shape.function).0,
            device_id: shape.device,
            queue_id: shape.queue,
            is_known: shape.work != Work::Unknown,
            graph: if let Work::Graph(id) = shape.work { ids.graph(id) } else { 0 },
            kernel: task.and_then(|task| task.kernel().map(|kernel| kernel.name)),
            activity: task.map(|task| activities.intern(Activity { api, agent, task, code })),
            queue: None,
            clock,
        }
    }
}

fn transfer_task(
    ids: &Ids,
    Transfer { direction, bytes, peers, pinned }: Transfer,
    device: Option<u32>,
) -> Task {
    let host = Some(ids.host_agent);
    let (source, destination) = match (direction, peers) {
        (_, Some((source, destination))) => (ids.agent(source), ids.agent(destination)),
        (Direction::HostToDevice | Direction::Unmap, _) => (host, device),
        (Direction::DeviceToHost | Direction::Map, _) => (device, host),
        (Direction::DeviceToDevice, _) => (device, device),
        (Direction::HostToHost, _) => (host, host),
        (Direction::Fill, _) => (None, device),
    };
    Task::Transfer(rows::Transfer { direction, bytes, source, destination, pinned })
}
