//! Time during which power or heat held a device's clock down.

use itertools::Itertools;

use super::{Evidence, Finding};
use crate::catalog::Owner;
use crate::report::DeviceUse;
use crate::selection::Selection;
use crate::text::units::{counted, duration};

const COUNTER: &str = "gpu.throttled";

pub fn find(selection: &Selection, devices: &[DeviceUse]) -> Option<Finding> {
    let catalog = &selection.timeline.catalog;
    let series =
        catalog.series.iter().enumerate().filter(|(_, series)| series.counter.name == COUNTER);
    let series = series.map(|(index, series)| (series.owner, index)).into_group_map();
    let throttled = devices.iter().filter_map(|device| {
        let (first, last) = device.occupancy.span()?;
        let indices = series.get(&Owner::Agent(Some(device.agent?)))?;
        let samples = indices
            .iter()
            .map(|&index| selection.samples(index))
            .kmerge_by(|left, right| left.time < right.time);
        let spans = samples
            .tuple_windows()
            .filter(|(_, after)| after.raw != 0)
            .map(|(before, after)| (before.time.max(first), after.time.min(last)));
        let spans = spans.filter(|(start, end)| start < end).coalesce(|one, next| {
            if one.1 == next.0 { Ok((one.0, next.1)) } else { Err((one, next)) }
        });
        let (time, (start, end)) = spans.fold((0, (0, 0)), |(time, longest), span| {
            (
                time + span.1 - span.0,
                std::cmp::max_by_key(longest, span, |(start, end)| end - start),
            )
        });
        // A slow clock costs nothing while the device is idle.
        let busy = device.occupancy.busy() as f64 / (last - first).max(1) as f64;
        (time > 0).then(|| {
            (
                time,
                (time as f64 * busy) as i64,
                Evidence {
                    start,
                    end,
                    agent: device.agent,
                    who: device.who,
                    ..Evidence::default()
                },
            )
        })
    });
    let throttled = throttled.collect_vec();
    let (longest, _, evidence) = throttled.iter().max_by_key(|(time, ..)| *time)?;
    Some(Finding::new(
        "throttling",
        throttled.iter().map(|&(_, at_stake, _)| at_stake).fold(0, i64::saturating_add),
        evidence.clone(),
        format!(
            "Power or heat held down the clock of {}, for up to {}.",
            counted(throttled.len() as u64, "device"),
            duration(*longest)
        ),
        "Check the power limit and the cooling. The samples table has the clock, the power and the temperature.",
    ))
}
