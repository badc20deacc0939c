//! The operations of all device clocks in one sequence, by start on the host's clock.
//!
//! They are lent from small buffers, since moving each through a chain of iterators would take
//! longer than most of what is done with it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::align::Placer;
use crate::rows::Operation;
use crate::spool::Rows;

const BUFFER_ROWS: usize = 128;

/// Those of one clock.
pub struct Stream<'a> {
    rows: Rows<'a, Operation>,
    /// None for operations without device times, which are at their launches already.
    placer: Option<Placer<'a>>,
    buffer: Vec<Operation>,
    next: usize,
}

impl<'a> Stream<'a> {
    pub fn new(rows: Rows<'a, Operation>, placer: Option<Placer<'a>>) -> Self {
        Self { rows, placer, buffer: Vec::new(), next: 0 }
    }

    /// Empty only at the end.
    fn ready(&mut self) -> &[Operation] {
        if self.next == self.buffer.len() {
            self.buffer.clear();
            self.next = 0;
            while self.buffer.len() < BUFFER_ROWS
                && let run @ [_, ..] = self.rows.next_run(BUFFER_ROWS - self.buffer.len())
            {
                self.buffer.extend_from_slice(run);
            }
            if let Some(placer) = &mut self.placer {
                self.buffer
                    .iter_mut()
                    .for_each(|operation| operation.time = placer.start_of(operation));
            }
        }
        &self.buffer[self.next..]
    }
}

pub struct Operations<'a> {
    streams: Vec<Stream<'a>>,
    /// The next start of each stream that has more, and its index.
    turns: BinaryHeap<Reverse<(i64, usize)>>,
    buffer: Vec<Operation>,
    next: usize,
}

impl<'a> Operations<'a> {
    pub fn new(mut streams: Vec<Stream<'a>>) -> Self {
        let turns = streams
            .iter_mut()
            .zip(0..)
            .filter_map(|(stream, index)| Some(Reverse((stream.ready().first()?.time, index))));
        Self { turns: turns.collect(), streams, buffer: Vec::new(), next: 0 }
    }

    #[inline(never)]
    fn refill(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.next));
        while self.buffer.len() < BUFFER_ROWS
            && let Some(Reverse((_, index))) = self.turns.pop()
        {
            let (stream, limit) =
                (&mut self.streams[index], self.turns.peek().map_or(i64::MAX, |turn| turn.0.0));
            let ready = stream.ready();
            let due = ready.iter().take_while(|operation| operation.time <= limit).count();
            self.buffer.extend_from_slice(&ready[..due]);
            stream.next += due;
            self.turns.extend(stream.ready().first().map(|next| Reverse((next.time, index))));
        }
    }

    /// Moves to the next operation, and returns when the one after that starts.
    #[inline]
    pub fn advance(&mut self) -> Option<i64> {
        if self.next + 2 > self.buffer.len() {
            self.refill();
        }
        self.buffer.get(self.next)?;
        self.next += 1;
        Some(self.buffer.get(self.next).map_or(i64::MAX, |next| next.time))
    }

    #[inline]
    pub fn current(&self) -> &Operation {
        &self.buffer[self.next - 1]
    }
}

impl Iterator for Operations<'_> {
    type Item = Operation;

    #[inline]
    fn next(&mut self) -> Option<Operation> {
        self.advance().map(|_| *self.current())
    }
}
