//! Allocations. A free does not say how much it frees, so each is remembered until then.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use gpuprof_bindings::cuda::{CU_MEM_LOCATION_TYPE_DEVICE, CUDA_SUCCESS, CUmemAllocationProp};
use gpuprof_format::record::{Block, MemoryKind};

use super::call::CuCall;
use super::devices;
use super::streams::Stream;
use crate::core::thunk::Word;
use crate::core::{Map, empty_map, lock};

/// By address, each with the context that takes it along when it is destroyed.
static BLOCKS: Mutex<Map<Word, (Block, Option<Word>)>> = empty_map();
/// Physical memory lasts as long as any reference to its handle, or any mapping of it.
static HANDLES: Mutex<Map<Word, Vec<Arc<Block>>>> = empty_map();
static MAPPINGS: Mutex<BTreeMap<u64, Arc<Block>>> = Mutex::new(BTreeMap::new());

/// # Safety
/// The call has just stored an address at `place`.
pub unsafe fn allocated<const N: usize>(
    call: &CuCall<N>,
    place: Word,
    bytes: u64,
    kind: MemoryKind,
) {
    let device =
        devices::current_ordinal().map(|ordinal| devices::id_of(call.thread.process, ordinal));
    // SAFETY: the caller's promise.
    unsafe {
        remember(
            call,
            place,
            Block { address: 0, bytes, device, kind },
            Some(devices::current_context()),
        )
    }
}

/// The same from a stream's pool. Under capture it allocates nothing yet.
///
/// # Safety
/// The call has just stored an address at `place`, and the stream is live.
pub unsafe fn allocated_in_stream<const N: usize>(
    call: &CuCall<N>,
    place: Word,
    bytes: Word,
    stream: Word,
) {
    let stream = Stream::of(call, stream);
    // SAFETY: the caller's promise.
    unsafe {
        if !stream.is_capturing() {
            let block = Block {
                address: 0,
                bytes: bytes.u64(),
                device: Some(stream.queue(call).device),
                kind: MemoryKind::Device,
            };
            remember(call, place, block, None);
        }
    }
}

unsafe fn remember<const N: usize>(
    call: &CuCall<N>,
    place: Word,
    block: Block,
    context: Option<Word>,
) {
    // SAFETY: the call has just stored an address there. An empty allocation has none.
    if let Some(address @ Word(1..)) = unsafe { place.read() } {
        let block = Block { address: address.u64(), ..block };
        lock(&BLOCKS).insert(address, (block, context));
        call.record_allocation(block);
    }
}

pub fn free<const N: usize>(call: &mut CuCall<N>, address: Word) -> Word {
    // Taken first: once the driver has freed it, another thread can be given its address.
    let known = lock(&BLOCKS).remove(&address);
    let result = call.run(|_| {});
    match known {
        Some((block, _)) if result.i32() == CUDA_SUCCESS => call.record_free(block),
        Some(known) => drop(lock(&BLOCKS).insert(address, known)),
        None => {}
    }
    result
}

/// Frees what belongs to the contexts for whose device and handle `is_gone` holds.
pub fn free_where<const N: usize>(call: &CuCall<N>, is_gone: impl Fn(u32, Word) -> bool) {
    let mut blocks = lock(&BLOCKS);
    let gone = blocks.extract_if(|_, (block, context)| {
        block.device.zip(*context).is_some_and(|(device, context)| is_gone(device, context))
    });
    gone.for_each(|(_, (block, _))| call.record_free(block));
}

/// # Safety
/// The arguments are those of a `cuMemCreate` that has just succeeded.
pub unsafe fn created(call: &CuCall<4>, place: Word, bytes: Word, properties: Word) {
    // SAFETY: the caller's promise.
    let (handle, properties): (Word, CUmemAllocationProp) =
        unsafe { (place.read().unwrap_or_default(), properties.read().unwrap_or_default()) };
    let on_device = properties.location.r#type == CU_MEM_LOCATION_TYPE_DEVICE;
    let block = Block {
        address: handle.u64(),
        bytes: bytes.u64(),
        device: on_device
            .then(|| devices::id_of(call.thread.process, properties.location.id as u32)),
        kind: if on_device { MemoryKind::Device } else { MemoryKind::Pinned },
    };
    lock(&HANDLES).insert(handle, vec![Arc::new(block)]);
    call.record_allocation(block);
}

pub fn mapped(address: Word, handle: Word) {
    let block = lock(&HANDLES).get(&handle).and_then(|references| references.first().cloned());
    lock(&MAPPINGS).extend(block.map(|block| (address.u64(), block)));
}

/// Notes a new reference to the memory that is mapped at `address`.
pub fn retained(handle: Word, address: Word) {
    let block = lock(&MAPPINGS).range(..=address.u64()).next_back().map(|(_, block)| block.clone());
    if let Some(block) = block.filter(|block| block.address == handle.u64()) {
        lock(&HANDLES).entry(handle).or_default().push(block);
    }
}

pub fn release(call: &mut CuCall<1>, handle: Word) -> Word {
    let reference = {
        let mut handles = lock(&HANDLES);
        let mut references = handles.remove(&handle).unwrap_or_default();
        let reference = references.pop();
        handles.extend((!references.is_empty()).then_some((handle, references)));
        reference
    };
    call.run(|call| {
        reference.and_then(Arc::into_inner).into_iter().for_each(|block| call.record_free(block))
    })
}

pub fn unmapped(call: &CuCall<2>, address: Word, bytes: Word) {
    let mut mappings = lock(&MAPPINGS);
    let gone =
        mappings.extract_if(address.u64()..address.u64().saturating_add(bytes.u64()), |_, _| true);
    gone.filter_map(|(_, block)| Arc::into_inner(block)).for_each(|block| call.record_free(block));
}
