//! Copies and communication that take turns with compute, when they could run beside it.

use super::stake::Case;
use super::{Finding, Step};
use crate::report::occupancy::Kind;
use crate::text::units::{count, duration};
use crate::timeline::Timeline;

/// With fewer turns than this there is no later work to run them beside.
const LEAST_TURNS: u64 = 4;

const RULES: [(Kind, &str, &str, &str); 2] = [
    (
        Kind::Communication,
        "communication_overlap",
        "communication kernels",
        "Communicate on another queue while the next kernels run: start each bucket of gradients as soon as it is ready, or exchange halos during the interior's update.",
    ),
    (
        Kind::Copy,
        "copy_overlap",
        "copies",
        "Copy on a second queue while kernels run on the first, with two sets of buffers.",
    ),
];

/// By device, in the order of [`RULES`].
pub struct Overlap(Vec<[Turns; 2]>);

/// Only what lies between a device's first and last compute kernel counts.
#[derive(Clone, Default)]
struct Turns {
    is_due: bool,
    count: u64,
    /// The exposed time at the first compute kernel, and at the latest.
    exposed: Option<(i64, i64)>,
    compute: i64,
    longest: Option<Case>,
}

impl Overlap {
    pub fn new(devices: usize) -> Self {
        Self(vec![Default::default(); devices])
    }

    #[inline]
    pub fn operation(&mut self, step: &Step) {
        for (turns, (kind, ..)) in self.0[step.device].iter_mut().zip(RULES) {
            if step.kind == Kind::Compute {
                let exposed = step.occupancy.exposed(kind);
                turns.exposed.get_or_insert((exposed, exposed)).1 = exposed;
                turns.compute = step.occupancy.running(Kind::Compute);
                turns.count += u64::from(std::mem::take(&mut turns.is_due));
            } else if step.kind == kind && turns.exposed.is_some() {
                turns.is_due = true;
                if turns.longest.is_none_or(|longest| longest.time < step.operation.duration) {
                    turns.longest = Some(Case::of(step.operation));
                }
            }
        }
    }

    pub fn finish(self, timeline: &Timeline) -> impl Iterator<Item = Finding> {
        RULES.into_iter().enumerate().filter_map(move |(index, (_, rule, things, advice))| {
            let devices = self
                .0
                .iter()
                .map(|device| &device[index])
                .filter(|turns| turns.count >= LEAST_TURNS);
            let exposed =
                |turns: &Turns| turns.exposed.map_or(0, |(first, last)| (last - first).max(0));
            let sum = |value: &dyn Fn(&Turns) -> i64| {
                devices.clone().map(value).fold(0, i64::saturating_add)
            };
            let evidence =
                devices.clone().max_by_key(|turns| exposed(turns))?.longest?.evidence(timeline);
            let what = format!(
                "No compute ran during {} of {things}, which took {} turns with it.",
                duration(sum(&exposed)),
                count(sum(&|turns| turns.count as i64) as u64)
            );
            // No more can be hidden than there is compute to hide it behind.
            Some(Finding::new(
                rule,
                sum(&|turns| exposed(turns).min(turns.compute)),
                evidence,
                what,
                advice,
            ))
        })
    }
}
