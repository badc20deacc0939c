//! Gathers the timed operations of each device clock, with what is known of its offset.

use std::sync::Arc;

use gpuprof_format::read::Timebase;

use super::operations::Stream;
use crate::align::{Alignment, Bounds};
use crate::rows::Operation;
use crate::spool::{Scratch, Spool};

/// One device's clock as one process reads it.
pub struct DeviceClock {
    /// The first reading, from which its times count.
    origin: Option<u64>,
    pub operations: Spool<Operation>,
    /// From the calls that launched its work.
    pub launch_bounds: Bounds,
    /// From readings of both clocks at once, which are exact and so take precedence.
    pub sync_bounds: Bounds,
}

pub struct AlignedClock {
    pub operations: Spool<Operation>,
    /// None for operations without device times, which are at their launches already.
    alignment: Option<Alignment>,
}

impl AlignedClock {
    pub fn untimed(operations: Spool<Operation>) -> Self {
        Self { operations: operations.finish(), alignment: None }
    }

    pub fn is_timed(&self) -> bool {
        self.alignment.is_some()
    }

    pub fn stream(&self) -> Stream<'_> {
        Stream::new(self.operations.iter(), self.alignment.as_ref().map(Alignment::placer))
    }
}

impl DeviceClock {
    pub fn new(scratch: &Arc<Scratch>) -> Self {
        Self {
            origin: None,
            operations: Spool::new(scratch),
            launch_bounds: Bounds::default(),
            sync_bounds: Bounds::default(),
        }
    }

    /// A reading as a signed time, unless it is one that no working clock gives.
    #[inline]
    pub fn time(&mut self, reading: u64) -> Option<i64> {
        if reading == 0 {
            return None;
        }
        let time = reading.wrapping_sub(*self.origin.get_or_insert(reading)) as i64;
        (time.unsigned_abs() < Timebase::LIMIT_NS as u64).then_some(time)
    }

    /// The start and the duration, unless the times are zero or reversed.
    #[inline]
    pub fn interval(&mut self, start: u64, end: u64) -> Option<(i64, i64)> {
        let (start, end) = (self.time(start)?, self.time(end)?);
        (start <= end).then_some((start, end - start))
    }

    pub fn align(self) -> AlignedClock {
        let bounds =
            if self.sync_bounds.is_empty() { self.launch_bounds } else { self.sync_bounds };
        AlignedClock { operations: self.operations.finish(), alignment: Some(bounds.fit()) }
    }
}
