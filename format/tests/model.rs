//! Runs the real claim, publish and wrap protocol under every interleaving and reordering.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use gpuprof_format::clock::{ClockPair, Ticks};
use loom::sync::Arc;
use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

#[path = "../src/layout/protocol.rs"]
#[allow(dead_code)]
mod protocol;
use protocol::{Opening, State};

/// The real header's fields as loom's atomics, and two words that stand for the records.
#[derive(Default)]
struct ChunkHeader {
    status: AtomicU64,
    used: AtomicU32,
    class: AtomicU32,
    last_tick: AtomicU64,
    slot_entered: AtomicU64,
    slot_call: AtomicU64,
    sequence: AtomicU64,
    first_tick: AtomicU64,
    opened_tick: AtomicU64,
    opened_ns: AtomicU64,
    sealed_at: AtomicU64,
    crc: AtomicU32,
    records: [AtomicU32; 2],
}

/// Takes the chunk if a ring would, and fills it with the owner's id. Returns the generation.
fn write(chunk: &ChunkHeader, owner: u32) -> Option<u32> {
    let seen = chunk.status();
    if !matches!(seen.state(), State::Free | State::Sealed) || !chunk.claim(seen, owner) {
        return None;
    }
    let generation = chunk.status().generation();
    chunk.open(Opening {
        class: 1,
        sequence: owner.into(),
        first_tick: 0,
        clocks: ClockPair::default(),
    });
    for (record, used) in chunk.records.iter().zip(1..) {
        record.store(owner, Relaxed);
        chunk.publish(used, 0);
    }
    assert!(chunk.records.iter().all(|record| record.load(Relaxed) == owner), "two owners at once");
    chunk.seal(&[], 0);
    Some(generation)
}

/// Does as the reader does: the header, the records, and the generation again.
fn read(chunk: &ChunkHeader) {
    let status = chunk.status();
    if !matches!(status.state(), State::Open | State::Sealed) {
        return;
    }
    let (used, sequence) = (chunk.used() as usize, chunk.sequence.load(Relaxed));
    let records: Vec<_> = chunk.records[..used].iter().map(|record| record.load(Relaxed)).collect();
    fence(Acquire);
    if chunk.status().generation() == status.generation() {
        assert_eq!(sequence, u64::from(status.owner()), "the header is torn");
        assert!(records.iter().all(|&record| record == status.owner()), "the records are torn");
        assert!(status.state() == State::Open || used == 2, "a sealed chunk lacks records");
    }
}

fn used_chunk() -> Arc<ChunkHeader> {
    let chunk = Arc::new(ChunkHeader::default());
    write(&chunk, 1);
    chunk
}

#[test]
fn two_writers_never_own_a_chunk_at_once() {
    loom::model(|| {
        let chunk = used_chunk();
        let theirs = chunk.clone();
        let other = loom::thread::spawn(move || write(&theirs, 2));
        assert_ne!(write(&chunk, 3), other.join().unwrap());
    });
}

#[test]
fn a_reader_never_accepts_a_chunk_that_is_torn_by_a_wrap() {
    loom::model(|| {
        let chunk = used_chunk();
        let theirs = chunk.clone();
        let writer = loom::thread::spawn(move || write(&theirs, 2));
        read(&chunk);
        writer.join().unwrap();
    });
}
