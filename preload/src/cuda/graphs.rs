//! Lists a graph's kernels when it is instantiated, so that a launch which never ends has suspects.

use std::sync::Mutex;

use gpuprof_bindings::cuda::Function::*;
use gpuprof_bindings::cuda::{
    CU_GRAPH_NODE_TYPE_GRAPH, CU_GRAPH_NODE_TYPE_KERNEL, CUDA_KERNEL_NODE_PARAMS_v2,
};
use gpuprof_format::catalog::Entry;
use gpuprof_format::record::Work;

use super::{driver, kernels};
use crate::core::process::Process;
use crate::core::thunk::Word;
use crate::core::{Map, empty_map, lock};

/// So that an entry fits a chunk.
const KERNELS_PER_ENTRY: usize = 8192;

struct Instance {
    id: u32,
    kernels: Vec<u32>,
}

static INSTANCES: Mutex<Map<Word, Instance>> = empty_map();

/// Notes that `instance` now runs `graph`.
///
/// # Safety
/// The graph is live.
pub unsafe fn define(process: &Process, instance: Word, graph: Word) {
    let mut kernels = Vec::new();
    // SAFETY: the caller's promise.
    unsafe { list_kernels(process, graph, &mut kernels) };
    // Programs update a graph's arguments at every step, which must not fill the catalog.
    if lock(&INSTANCES).get(&instance).is_some_and(|known| known.kernels == kernels) {
        return;
    }
    let id = process.trace.new_id();
    for part in kernels.chunks(KERNELS_PER_ENTRY).chain(kernels.is_empty().then_some(&[][..])) {
        process.trace.define(&Entry::Graph { id, kernels: part.into() });
    }
    lock(&INSTANCES).insert(instance, Instance { id, kernels });
}

pub fn forget(instance: Word) {
    lock(&INSTANCES).remove(&instance);
}

pub fn work(instance: Word) -> Work {
    lock(&INSTANCES).get(&instance).map_or(Work::Unknown, |known| Work::Graph(known.id))
}

/// The bodies of conditional nodes are left out, as they may run any number of times.
unsafe fn list_kernels(process: &Process, graph: Word, kernels: &mut Vec<u32>) -> Option<()> {
    // SAFETY: the graph is live, and so are its nodes, their functions and their child graphs.
    unsafe {
        let mut count: usize = driver::get(cuGraphGetNodes, |count| [graph, Word::NULL, count])?;
        let mut nodes = vec![Word::NULL; count];
        driver::call(
            cuGraphGetNodes,
            [graph, Word(nodes.as_mut_ptr() as usize), (&mut count).into()],
        )?;
        for node in nodes {
            match driver::get(cuGraphNodeGetType, |kind| [node, kind]) {
                Some(CU_GRAPH_NODE_TYPE_KERNEL) => {
                    let launch = driver::get::<CUDA_KERNEL_NODE_PARAMS_v2, _>(
                        cuGraphKernelNodeGetParams_v2,
                        |launch| [node, launch],
                    );
                    let handle = launch.and_then(|launch| {
                        [launch.func, launch.kern].into_iter().find(|&handle| handle != 0)
                    });
                    kernels
                        .push(handle.map_or(0, |handle| kernels::name_of(process, Word(handle))));
                }
                Some(CU_GRAPH_NODE_TYPE_GRAPH) => {
                    driver::get(cuGraphChildGraphNodeGetGraph, |child| [node, child])
                        .and_then(|child| list_kernels(process, child, kernels));
                }
                _ => {}
            }
        }
    }
    Some(())
}
